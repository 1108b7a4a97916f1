//! The broker's handle on the process that forks launchers. Loading this program anew for each would
//! cost more than all else that a short command needs, and the broker has too many threads to fork.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use super::LAUNCHER_ARGUMENT;
use super::protocol::send_handles;

#[derive(Default)]
pub struct Nursery(Mutex<Option<Running>>);

struct Running {
    child: Child,
    /// When this closes, it ends.
    orders: UnixStream,
}

impl Nursery {
    /// Starts a launcher in `folder`, with these as its standard input, output and error.
    pub fn fork(&self, folder: &Path, streams: [OwnedFd; 3]) -> io::Result<()> {
        let mut running = self.0.lock();
        running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let Running { orders, .. } = match &mut *running {
            Some(running) => running,
            None => running.insert(Running::start()?),
        };
        send_handles(orders, folder.as_os_str().as_encoded_bytes(), &streams.each_ref().map(AsFd::as_fd))
    }

    pub fn close(&self) {
        self.0.lock().take();
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let (orders, theirs) = UnixStream::pair()?;
        // The running binary, even if its file has been replaced since.
        let mut command = Command::new("/proc/self/exe");
        command.arg(LAUNCHER_ARGUMENT).env_clear().current_dir("/");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, orders })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.orders.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}
