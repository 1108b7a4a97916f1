//! Shares the connections out, so that the operator always gets through and no session starves another.
//!
//! A connection is busy while a request with a valid key runs on it, and idle at any other time. A new
//! connection never waits for a busy one: an idle one is closed to make room. Busy ones are limited for
//! each caller, and the operator has no limit.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use parking_lot::Mutex;

use crate::broker::Principal;
use crate::call::{Code, Fault, Result};

const MAX_BUSY: usize = 768;
const MAX_IDLE: usize = 512;
/// A new connection has this long to show a key, however many come after it.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Connections(Mutex<OpenConnections>);

#[derive(Default)]
struct OpenConnections {
    last_id: u64,
    open: HashMap<u64, Entry>,
}

struct Entry {
    stream: Arc<TcpStream>,
    opened: Instant,
    idle_since: Instant,
    /// Whose request runs on it.
    busy_for: Option<Principal>,
}

/// One connection's place, until this is dropped.
pub(super) struct Connection {
    all: Arc<Connections>,
    id: u64,
}

/// Keeps a connection from being closed, until this is dropped.
pub(super) struct Busy(Arc<Connection>);

impl Connections {
    pub fn add(self: &Arc<Self>, stream: Arc<TcpStream>) -> Connection {
        let mut table = self.0.lock();
        table.last_id += 1;
        let id = table.last_id;
        let now = Instant::now();
        table.open.insert(id, Entry { stream, opened: now, idle_since: now, busy_for: None });
        Connection { all: self.clone(), id }
    }

    /// Returns when there is room for one more, which takes no longer than the grace.
    pub async fn make_room(&self) {
        while self.0.lock().open.values().filter(|entry| entry.busy_for.is_none()).count() >= MAX_IDLE {
            if !self.close_longest_idle() {
                tokio::time::sleep(GRACE / 20).await;
            }
        }
    }

    /// Says whether there was one to close.
    pub fn close_longest_idle(&self) -> bool {
        let mut table = self.0.lock();
        let now = Instant::now();
        let idle = table.open.iter().filter(|(_, entry)| entry.busy_for.is_none() && now - entry.opened >= GRACE);
        let longest = idle.min_by_key(|(_, entry)| entry.idle_since).map(|(id, _)| *id);
        let Some(entry) = longest.and_then(|id| table.open.remove(&id)) else { return false };
        let _ = entry.stream.shutdown(Shutdown::Both);
        true
    }
}

impl Busy {
    /// A caller may hold no more connections than it leaves free: half of them if it is alone, and
    /// fewer as the broker fills up. Absent for a request on the operator's socket, which is not counted.
    pub fn begin(request: &Request, principal: &Principal) -> Result<Option<Self>> {
        let closed = || Fault::refused(Code::Unreachable, "the connection was closed.");
        let Some(connection) = request.extensions().get::<Arc<Connection>>() else { return Ok(None) };
        let mut table = connection.all.0.lock();
        let callers = || table.open.values().filter_map(|entry| entry.busy_for.as_ref());
        let free = MAX_BUSY.saturating_sub(callers().count());
        let held = callers().filter(|caller| *caller == principal).count();
        if held >= free && *principal != Principal::Operator {
            let why = format!("the broker is busy, and this key has {held} requests open. Try again later.");
            return Err(Fault::refused(Code::TooManyProposals, why));
        }
        table.open.get_mut(&connection.id).ok_or_else(closed)?.busy_for = Some(principal.clone());
        Ok(Some(Self(connection.clone())))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some(entry) = self.0.all.0.lock().open.get_mut(&self.0.id) {
            entry.busy_for = None;
            entry.idle_since = Instant::now();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.0.lock().open.remove(&self.id);
    }
}
