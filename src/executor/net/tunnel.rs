//! Carries one command's plain TCP to the services in its grant. The bytes are not looked at. Only a
//! connection that the sandbox hands over is carried, and none outlives the [`Tunnels`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, watch};

use super::{LocalPorts, Service, runtime};
use crate::call::{Code, Fault, Result};
use crate::executor::sandbox::Gateway;
use crate::executor::workspace::View;

const MAX_CONNECTIONS: usize = 256;
/// How many faults a result names.
const MAX_NAMED: usize = 16;
const BUFFER_BYTES: usize = 32 << 10;
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// How long a service has to take what a command sent just before it ended.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends every connection.
pub struct Tunnels {
    shared: Arc<Shared>,
    _alive: watch::Sender<()>,
}

struct Shared {
    /// By the address that the command dials.
    services: BTreeMap<SocketAddr, Service>,
    ports: Arc<LocalPorts>,
    view: View,
    room: Arc<Semaphore>,
    faults: Mutex<BTreeSet<String>>,
    /// How many connections may still have something of the command's to deliver.
    sending: Mutex<usize>,
    sent: Condvar,
}

/// Counts among [`Shared::sending`] until it is dropped.
struct Sending(Arc<Shared>);

impl Tunnels {
    /// Gives each service an address in the sandbox, and takes the gateway's connections to those.
    pub fn open(services: &[Service], ports: Arc<LocalPorts>, view: View, gateway: &mut Gateway) -> Self {
        let mut inside = BTreeMap::new();
        for service in services {
            for address in addresses_inside(service, &mut gateway.names) {
                inside.insert(SocketAddr::new(address, service.port), service.clone());
            }
        }
        gateway.addresses.extend(inside.keys());
        let shared = Arc::new(Shared {
            services: inside,
            ports,
            view,
            room: Semaphore::new(MAX_CONNECTIONS).into(),
            faults: Mutex::default(),
            sending: Mutex::new(0),
            sent: Condvar::new(),
        });
        let (alive, watching) = watch::channel(());
        let take_other = std::mem::replace(&mut gateway.take, Box::new(|_, _| {}));
        let taker = shared.clone();
        gateway.take = Box::new(move |stream, dialled| match taker.services.get(&dialled) {
            Some(service) => taker.take(stream, service.clone(), watching.clone()),
            None => take_other(stream, dialled),
        });
        Self { shared, _alive: alive }
    }

    /// For a command that has ended: waits until what it sent has been passed on, as the kernel would pass it on.
    pub fn flush(&self) {
        self.shared.sent.wait_while_for(&mut self.shared.sending.lock(), |sending| *sending > 0, FLUSH_TIME);
    }

    /// What went wrong.
    pub fn faults(&self) -> BTreeSet<String> {
        self.shared.faults.lock().clone()
    }
}

/// An address stays as it is written. A name gets one of its own on the command's loopback.
fn addresses_inside(service: &Service, names: &mut Vec<(String, IpAddr)>) -> Vec<IpAddr> {
    let localhost = IpAddr::from(Ipv4Addr::LOCALHOST);
    match (service.name(), service.address()) {
        (_, Some(IpAddr::V6(_))) if service.is_localhost() => vec![localhost, Ipv6Addr::LOCALHOST.into()],
        (_, Some(address)) if !service.is_localhost() => vec![address],
        (None | Some("localhost"), _) => vec![localhost],
        (Some(name), _) if let Some((_, address)) = names.iter().find(|(known, _)| known == name) => vec![*address],
        (Some(name), _) => {
            let own = Ipv4Addr::new(127, 77, 0, u8::try_from(names.len() + 1).unwrap_or(u8::MAX));
            let address = if service.is_localhost() { localhost } else { own.into() };
            names.push((name.into(), address));
            vec![address]
        }
    }
}

impl Shared {
    /// A connection that cannot be served is closed.
    fn take(self: &Arc<Self>, near: std::net::TcpStream, service: Service, mut alive: watch::Receiver<()>) {
        let Ok(place) = self.room.clone().try_acquire_owned() else {
            return self.note(format!("a command can have {MAX_CONNECTIONS} connections open at once"));
        };
        let Ok(runtime) = runtime() else { return };
        *self.sending.lock() += 1;
        let sending = Sending(self.clone());
        let shared = self.clone();
        runtime.spawn(async move {
            let _place = place;
            if let Ok(near) = near.set_nonblocking(true).and_then(|()| TcpStream::from_std(near)) {
                tokio::select! {
                    biased;
                    _ = alive.changed() => {}
                    () = shared.serve(near, &service, sending) => {}
                }
            }
        });
    }

    async fn serve(&self, mut near: TcpStream, service: &Service, sending: Sending) {
        match self.dial(service).await {
            Ok(mut far) => {
                if self.carry(&mut near, &mut far, sending).await.is_err() {
                    reset(&far);
                    reset(&near);
                }
            }
            Err(fault) => {
                self.note(fault.message);
                reset(&near);
            }
        }
    }

    async fn dial(&self, service: &Service) -> Result<TcpStream> {
        let mut first_error = None;
        for address in service.addresses().await? {
            if address.ip().is_loopback() || address.ip().is_unspecified() {
                self.ports.refuse_published(service.port)?;
            }
            let dialled = tokio::time::timeout(CONNECT_TIME, TcpStream::connect(address)).await;
            match dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(far) => return Ok(far),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        let error = first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into());
        let message = format!("{service} does not answer ({error}), so ask the person whether that service is running");
        Err(Fault::new(Code::NetworkFailed, message))
    }

    /// Each direction ends by itself, so a peer that has closed its half still gets its answer.
    async fn carry(&self, near: &mut TcpStream, far: &mut TcpStream, sending: Sending) -> io::Result<()> {
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let (from_command, to_command) = near.split();
        let (from_service, to_service) = far.split();
        let outward = async {
            let _sending = sending;
            pass(from_command, to_service, || self.check_label()).await
        };
        tokio::try_join!(outward, pass(from_service, to_command, || Ok(()))).map(drop)
    }

    fn check_label(&self) -> io::Result<()> {
        if self.view.is_outdated() {
            self.note("a file became confidential while the command ran, so run it again".into());
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }

    fn note(&self, fault: String) {
        let mut faults = self.faults.lock();
        if faults.len() < MAX_NAMED {
            faults.insert(fault);
        }
    }
}

/// A reader that has gone is no error: what it sent before is still on its way in the other direction.
async fn pass(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, check: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        check()?;
        if to.write_all(&buffer).await.is_err() {
            return Ok(());
        }
        buffer.clear();
    }
    let _ = to.shutdown().await;
    Ok(())
}

/// Makes closing a reset, so that a connection that broke does not pass for one that ended.
fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

impl Drop for Sending {
    fn drop(&mut self) {
        *self.0.sending.lock() -= 1;
        self.0.sent.notify_all();
    }
}
