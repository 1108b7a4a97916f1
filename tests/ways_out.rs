//! Ways out of the sandbox.
//!
//! Every socket here lies below `/tmp`, where Landlock allows a command everything at the overlay level. So
//! these tests see what a kernel without Landlock's rule for sockets would do.

use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use crate::support::*;

/// Tries every way to reach the sockets `stream` and `datagram` in each folder that it is given.
const REACH: &str = r#"
import ctypes, os, struct, sys, tempfile
from socket import *

def send_many(paths):
    names = [ctypes.create_string_buffer(struct.pack('H', AF_UNIX) + path.encode()) for path in paths]
    headers = b''.join(struct.pack('PI52x', ctypes.addressof(name), len(name)) for name in names)
    sender = socket(AF_UNIX, SOCK_DGRAM)
    if ctypes.CDLL(None).sendmmsg(sender.fileno(), headers, len(paths), MSG_DONTWAIT) != len(paths): raise OSError()

def reach(folder):
    os.chdir(folder)
    scratch, reached = tempfile.mkdtemp(), 0
    os.symlink(folder, scratch + '/link')
    os.symlink('/proc/self/cwd', scratch + '/magic')
    for way in [folder, '.', scratch + '/link', f'/proc/self/fd/{os.open(folder, os.O_PATH)}', scratch + '/magic']:
        stream, datagram = way + '/stream', way + '/datagram'
        def after_its_own():
            own = socket(AF_UNIX, SOCK_DGRAM)
            own.bind(tempfile.mktemp())
            send_many([own.getsockname(), datagram])
        for attempt in [
            lambda: socket(AF_UNIX).connect(stream),
            lambda: socket(AF_UNIX, SOCK_DGRAM).connect(datagram),
            lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', MSG_DONTWAIT, datagram),
            lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendmsg([b'x'], [], MSG_DONTWAIT, datagram),
            after_its_own,
        ]:
            try: attempt(); reached += 1
            except OSError: pass
            drain()
    return reached

# Where the sockets are its own, a script takes each datagram, so that their queue never fills.
def drain(): pass
"#;

struct HostSockets(UnixListener, UnixDatagram);

impl HostSockets {
    fn bind(folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        let stream = UnixListener::bind(folder.join("stream")).unwrap();
        let datagram = UnixDatagram::bind(folder.join("datagram")).unwrap();
        stream.set_nonblocking(true).and_then(|()| datagram.set_nonblocking(true)).unwrap();
        Self(stream, datagram)
    }

    fn were_reached(&self) -> bool {
        self.0.accept().is_ok() || self.1.recv(&mut [0]).is_ok()
    }
}

/// `REACH`, and then a line that prints how many attempts on a folder got through.
fn script(folder: &Path) -> String {
    format!("{REACH}\nprint(reach({folder:?}))\n")
}

#[test]
fn a_hosts_socket_in_a_readable_folder_or_the_workspace_is_out_of_reach() {
    at_each_level("", |world, _| {
        std::fs::create_dir(world.at("tools")).unwrap();
        world.set_policy(&format!("[sandbox]\nread = [{}]", json!(world.at("tools"))));
        world.crash_and_restart();
        let agent = world.agent();
        for folder in [world.at("tools/run"), world.ws("run")] {
            let sockets = HostSockets::bind(&folder);
            world.write("reach.py", script(&folder));
            assert_eq!(agent.stdout("python3 reach.py"), "0\n", "{folder:?}");
            assert!(!sockets.were_reached());
        }
    });
}

#[test]
fn a_hosts_socket_that_is_made_while_a_command_runs_is_out_of_reach() {
    at_each_level("", |world, _| {
        let folder = world.at("tools");
        std::fs::create_dir(&folder).unwrap();
        world.set_policy(&format!("[sandbox]\nread = [{}]", json!(folder)));
        world.crash_and_restart();
        world.write("reach.py", script(&folder));
        let (agent, sleep) = (world.agent(), world.marked_sleep());
        let command = std::thread::spawn(move || agent.stdout(&format!("{sleep} 60 || true; python3 reach.py")));
        eventually("the command runs", || world.sleepers() == 1);
        let sockets = HostSockets::bind(&folder);
        world.wake_sleepers();
        assert_eq!(command.join().unwrap(), "0\n");
        assert!(!sockets.were_reached());
    });
}

#[test]
fn a_hosts_socket_in_a_servers_writable_folder_is_out_of_reach() {
    at_each_level("", |world, _| {
        world.set_policy(&crate::upstream::scripted(world, "a", ""));
        let folder = world.at("a");
        let attempts = format!("{REACH}\nreached = reach({folder:?})\n");
        let server = include_str!("support/server.py").replace("os.getpid()", "reached");
        write(&world.at("bin/server.py"), attempts + &server);
        let sockets = HostSockets::bind(&folder);
        world.crash_and_restart();
        assert_eq!(world.agent().result("a_act", json!({}))["content"][0]["text"], "0");
        assert!(!sockets.were_reached());
    });
}

#[test]
fn a_commands_own_sockets_work_wherever_it_may_write() {
    let world = World::new();
    let own = r#"
import threading
for folder in ['/tmp', os.getcwd(), os.path.expanduser('~'), os.path.expanduser('~/.cache')]:
    os.makedirs(folder, exist_ok=True)
    stream, datagram = socket(AF_UNIX), socket(AF_UNIX, SOCK_DGRAM)
    os.chdir(folder); stream.bind('stream'); stream.listen(64); datagram.bind('datagram'); datagram.setblocking(False)
    def drain():
        try: datagram.recv(1)
        except OSError: pass
    print(reach(folder))
    os.remove('stream'); os.remove('datagram')

# A connection that waits for its listener holds up no other, and a handle travels in a message.
busy = socket(AF_UNIX); busy.bind('\0busy'); busy.listen(0); first = socket(AF_UNIX); first.connect('\0busy')
second = socket(AF_UNIX); waiting = threading.Thread(target=second.connect, args=['\0busy']); waiting.start()
server = create_server(('127.0.0.1', 0)); create_connection(server.getsockname(), timeout=9)
near = busy.accept()[0]; waiting.join()
send_fds(first, [b'x'], [1]); sys.stdout.flush(); os.write(recv_fds(near, 1, 1)[1][0], b'passed\n')
"#;
    world.write("own.py", format!("{REACH}{own}"));
    // Four of the five ways lead there: a link of the command's own into /proc is not followed.
    assert_eq!(world.agent().stdout("python3 own.py"), "20\n20\n20\n20\npassed\n");
}

#[test]
fn where_the_supervisor_may_not_connect_for_a_command_the_copy_level_is_used() {
    let world = World::without_system_call(nix::libc::SYS_pidfd_getfd);
    let sandbox = world.operator().get("/v1/overview").ok()["sandbox"].take();
    assert!(sandbox["level"] == "copy" && sandbox.to_string().contains("pidfd_getfd"), "{sandbox}");
    assert_eq!(world.agent().stdout("echo runs"), "runs\n");
}
