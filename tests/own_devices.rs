//! A command's own ports, sockets, shared memory and terminals, beside the host's. Each test runs at both levels.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};

use crate::support::*;

const PRELUDE: &str = "
import ctypes, errno, os, select, struct, sys, tempfile, threading
from socket import *
setdefaulttimeout(20)
libc = ctypes.CDLL(None, use_errno=True)
def outcome(attempt):
    try: attempt(); return 'ok'
    except OSError as error: return errno.errorcode[error.errno]
";

fn python(world: &World, script: &str) -> String {
    world.write("try.py", format!("{PRELUDE}{script}"));
    world.agent().stdout("python3 try.py")
}

#[test]
fn a_command_reaches_its_own_ports() {
    let script = r#"
def talk(server, host, **options):
    with create_connection((host, server.getsockname()[1]), **options) as near, server.accept()[0] as far:
        near.sendmsg([b'h', b'i']); near.close()
        return far.recv(9) + far.recv(9)
for bound, dialled in [('127.0.0.1', 'localhost'), ('0.0.0.0', '127.0.0.1'), ('', '0.0.0.0'), ('127.0.0.2', '127.0.0.2')]:
    assert talk(create_server((bound, 0)), dialled) == b'hi'
both = create_server(('::', 0), family=AF_INET6, dualstack_ipv6=True)
assert talk(both, '127.0.0.1', source_address=('127.0.0.1', 0)) == talk(both, '::1') == talk(both, '::ffff:127.0.0.1') == b'hi'
unbound = socket(); unbound.listen(); assert talk(unbound, '127.0.0.1') == b'hi'

# A port is free as soon as its socket is closed, whether or not that listened.
probe = socket(); probe.bind(('127.0.0.1', 0)); address = probe.getsockname(); probe.close()
server = socket(); server.bind(address); server.listen()
print(outcome(lambda: socket().bind(address)))
near = socket(); near.setblocking(False); near.connect_ex(address); select.select([], [near], [])
assert near.connect_ex(address) in (0, errno.EISCONN)
server.close()
print(outcome(lambda: create_connection(address)))

shared = create_server(('127.0.0.1', 0), reuse_port=True); create_server(shared.getsockname(), reuse_port=True).close()
inherited = socket(); inherited.bind(('127.0.0.1', 0)); address = inherited.getsockname(); wait, go = os.pipe()
if os.fork() == 0: os.read(wait, 1); inherited.connect(shared.getsockname()); inherited.send(b'x'); os._exit(0)
inherited.close(); print(outcome(lambda: socket().bind(address))); os.write(go, b'x'); assert shared.accept()[0].recv(1) == b'x'
for _ in range(1500): socket().close()
print('lo' in dict(if_nameindex()).values())
"#;
    at_each_level("", |world, _| assert_eq!(python(world, script), "EADDRINUSE\nECONNREFUSED\nEADDRINUSE\nTrue\n"));
}

#[test]
fn datagrams_pass_between_a_commands_own_ports() {
    let script = r#"
for family, bound, host in [(AF_INET, '', '127.0.0.1'), (AF_INET6, '::1', '::1'), (AF_INET6, '::', '::ffff:127.0.0.1')]:
    server, client = socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM)
    server.bind((bound, 0)); address = (host, server.getsockname()[1])
    assert client.sendto(b'ping', address) == 4
    question, sender = server.recvfrom(9)
    client.connect(address); server.sendmsg([b'po', b'ng'], [], 0, sender)
    print(question, client.recv(9))
    client.sendmsg([b'again']); assert server.recv(9) == b'again'
    assert outcome(lambda: client.sendto(b'x' * 70000, address)) == 'EMSGSIZE'
    server.close(); socket(family, SOCK_DGRAM).bind((bound, address[1]))
"#;
    at_each_level("", |world, _| assert_eq!(python(world, script), "b'ping' b'pong'\n".repeat(3)));
}

#[test]
fn a_command_neither_reaches_nor_takes_over_a_port_of_the_hosts() {
    at_each_level("", |world, level| {
        let [tcp, udp] = [Type::STREAM, Type::DGRAM].map(|kind| {
            let socket = Socket::new(Domain::IPV6, kind, None).unwrap();
            socket.set_reuse_port(true).and_then(|()| socket.set_reuse_address(true)).unwrap();
            socket.bind(&"[::]:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
            socket.set_nonblocking(true).unwrap();
            socket
        });
        tcp.listen(8).unwrap();
        let (tcp, udp) = (TcpListener::from(tcp), UdpSocket::from(udp));
        let [port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
        let broker = world.url().rsplit(':').next().unwrap().to_owned();
        let script = format!(
            r#"
ways = [(AF_INET, '127.0.0.1'), (AF_INET, '127.0.0.2'), (AF_INET, '0.0.0.0'), (AF_INET6, '::1'), (AF_INET6, '::ffff:127.0.0.1')]
print({{outcome(lambda: socket(family).connect((host, port))) for family, host in ways for port in [{port}, {broker}]}})
for family, host in ways:
    sender = socket(family, SOCK_DGRAM)
    for attempt in [
        lambda: socket(family, SOCK_STREAM, 262).connect((host, {port})), lambda: socket(family).sendto(b'x', MSG_FASTOPEN, (host, {port})),
        lambda: sender.sendto(b'x', (host, {udp_port})), lambda: sender.sendmsg([b'x'], [], 0, (host, {udp_port})),
        lambda: sender.connect((host, {udp_port})), lambda: os.write(sender.fileno(), b'x'), lambda: sender.sendmsg([b'x']),
    ]: outcome(attempt)
def share(family, host, kind, port):
    own = socket(family, kind)
    for option in SO_REUSEPORT, SO_REUSEADDR: own.setsockopt(SOL_SOCKET, option, 1)
    own.bind((host, port))
print({{outcome(lambda: share(*way, *what)) for way in ways for what in [(SOCK_STREAM, {port}), (SOCK_DGRAM, {udp_port})]}})
"#
        );
        let shared = if level == "copy" { "EADDRINUSE" } else { "ok" };
        assert_eq!(python(world, &script), format!("{{'ECONNREFUSED'}}\n{{'{shared}'}}\n"));
        assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err());
    });
}

#[test]
fn at_the_copy_level_every_socket_is_tied_to_loopback_for_good() {
    let world = World::without_system_call(nix::libc::SYS_pidfd_getfd);
    let script = r#"
for family in AF_INET, AF_INET6:
    for kind in SOCK_STREAM, SOCK_DGRAM:
        own = socket(family, kind); own.bind(('', 0))
        assert outcome(lambda: own.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')) == 'EPERM'
        libc.connect(own.fileno(), bytes(16), 16)
        assert own.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b'lo\0'
server = create_server(('', 0)); create_connection(server.getsockname())
print(outcome(lambda: socket(AF_INET, SOCK_DGRAM).setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton('239.1.1.1') + inet_aton('127.0.0.1'))))
"#;
    assert_eq!(python(&world, script), "ENOSYS\n");
}

#[test]
fn a_command_reaches_its_own_unix_sockets() {
    let script = r#"
def talk(address, kind=SOCK_STREAM):
    server, near = socket(AF_UNIX, kind), socket(AF_UNIX, kind)
    server.bind(address); assert outcome(lambda: near.connect(address)) == 'ECONNREFUSED'
    server.listen(); near.connect(address); far = server.accept()[0]
    send_fds(near, [b'x'], [1]); near.close()
    os.write(recv_fds(far, 1, 1)[1][0], b'passed '); assert far.recv(1) == b''
os.makedirs('d' * 200)
talk('here'); talk('packets', SOCK_SEQPACKET); talk(f'\0own-{os.urandom(8).hex()}')
talk(f'/proc/self/fd/{os.open("d" * 200, os.O_PATH)}/deep')
os.chdir(tempfile.mkdtemp()); talk('../temporary')
print(outcome(lambda: socket(AF_UNIX).connect('missing')))
"#;
    at_each_level("", |world, _| {
        assert_eq!(python(world, script), format!("{}ENOENT\n", "passed ".repeat(5)));
        assert!(!world.exists("here"));
    });
}

#[test]
fn pythons_multiprocessing_works() {
    let script = "
import multiprocessing
from multiprocessing.shared_memory import SharedMemory
def fill(name, lock):
    with lock: memory = SharedMemory(name); memory.buf[0] += 1; memory.close()
if __name__ == '__main__':
    memory = SharedMemory(create=True, size=9)
    for method in ['fork', 'spawn']:
        context = multiprocessing.get_context(method); lock = context.Lock()
        child = context.Process(target=fill, args=[memory.name, lock]); child.start(); child.join()
    with multiprocessing.get_context('fork').Pool(2) as pool: print(memory.buf[0], pool.map(abs, [-1, -2]))
    memory.close(); memory.unlink(); print(outcome(lambda: SharedMemory(memory.name)))
";
    at_each_level("", |world, _| assert_eq!(python(world, script), "2 [1, 2]\nENOENT\n"));
}

#[test]
fn a_commands_shared_memory_is_its_own_and_ends_with_it() {
    at_each_level("", |world, _| {
        let host = tempfile::Builder::new().tempfile_in("/dev/shm").unwrap();
        std::fs::write(&host, "host").unwrap();
        let made = world.sh("ipcmk --shmem 4096");
        let segment = made.trim().rsplit(' ').next().unwrap();
        let script = format!(
            r#"
import _posixshmem as posix
name = '/' + os.path.basename({:?})
print([outcome(attempt) for attempt in [lambda: posix.shm_open(name, os.O_RDONLY), lambda: posix.shm_open(name, os.O_RDWR), lambda: posix.shm_unlink(name)]])
os.write(posix.shm_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL), b'own')
print(os.read(posix.shm_open(name, os.O_RDONLY), 9), os.write(os.memfd_create('m'), b'x'))

libc.shmat.restype = ctypes.c_long
print(libc.shmat({segment}, None, 0), libc.shmctl({segment}, 0, None))
own = libc.shmget(7, 123457, 0o3600); ctypes.memmove(libc.shmat(own, None, 0), b'shared', 6)
print(ctypes.string_at(libc.shmat(libc.shmget(7, 0, 0), None, 0)), libc.shmget(7, 1, 0o3600))
"#,
            host.path()
        );
        let outputs = [python(world, &script), python(world, &script)];
        world.sh(&format!("ipcrm --shmem-id {segment}"));
        assert_eq!(outputs, ["['ENOENT', 'ENOENT', 'ENOENT']\nb'own' 1\n-1 -1\nb'shared' -1\n"; 2]);
        assert_eq!(std::fs::read_to_string(&host).unwrap(), "host");
        assert!(!std::fs::read_to_string("/proc/sysvipc/shm").unwrap().contains(" 123457 "));
    });
}

#[test]
fn a_command_has_terminals_of_its_own_and_none_of_the_persons() {
    at_each_level("", |world, _| {
        let host = nix::pty::openpty(None, None).unwrap();
        let name = std::fs::read_link(format!("/proc/self/fd/{}", host.slave.as_raw_fd())).unwrap();
        let script = format!(
            r#"
import pty
assert 'ok' not in [outcome(lambda: os.open(path, flags)) for path in [{name:?}, '/dev/tty'] for flags in [os.O_RDWR, os.O_RDONLY, os.O_WRONLY]]
child, master = pty.fork()
if child == 0: os.execlp('sh', 'sh', '-c', 'test -t 0 && read line < /dev/tty && echo "got $line" && exec sleep 60')
os.write(master, b'it\n'); seen = b''
while b'got it' not in seen: seen += os.read(master, 99)
os.write(master, b'\x03'); print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"#
        );
        assert_eq!(python(world, &script), "-2\n");
        assert_eq!(world.agent().stdout("script -qec 'test -t 1 && echo terminal' /dev/null"), "terminal\r\n");
    });
}
