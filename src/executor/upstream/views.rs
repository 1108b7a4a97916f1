//! The standing views in which a server writes, one for each `write` path. They outlast its process, so a restart
//! loses nothing, and they leave only through the gate.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ServerDeps;
use super::write_path::WritePath;
use crate::call::{Batch, Code, Digest, Fault, Label, Level, ProposalId, Result, SessionId};
use crate::executor::sandbox::{Commons, ServiceView};
use crate::executor::view::{Confined, Keeper, Standing};
use crate::executor::workspace::View;

/// The least time between two landings that no call brings about.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

pub struct Views {
    pub commons: Arc<Commons>,
    pub all: Vec<PathView>,
    policy: Digest,
    /// The `write` paths, as the policy had them.
    pub declared: Vec<String>,
    /// They hide what is above this.
    label: Label,
    /// They show something above the workspace's label, which must not get into the server's usual home.
    shows_labelled: bool,
    has_lost_path: AtomicBool,
    last_call: Mutex<Option<LastCall>>,
}

/// What the server writes between calls counts as this call's doing.
struct LastCall {
    session: SessionId,
    id: ProposalId,
    time: Instant,
    next_landing: Instant,
}

pub struct PathView {
    pub path: WritePath,
    pub standing: Arc<Standing>,
    /// What the server was given to read of the repositories in it.
    history: Vec<PathBuf>,
}

struct PathKeeper<'a>(&'a PathView, &'a ServerDeps);

impl Keeper for PathKeeper<'_> {
    fn view(&self) -> &View {
        &self.0.path.view
    }

    /// A running server cannot be given another repository, nor lose one that has got a label.
    fn confine(&self) -> Result<Confined> {
        let confined = confine(self.view(), self.1)?;
        if confined.inner_history() != self.0.history {
            return Err(Fault::new(Code::Clash, "its repositories have changed"));
        }
        Ok(confined)
    }

    fn is_waiting(&self, batch: Batch) -> bool {
        self.1.saved_changes.has(batch)
    }
}

fn confine(view: &View, server_deps: &ServerDeps) -> Result<Confined> {
    Confined::new(&server_deps.sandbox, &server_deps.shadows, view, None, Vec::new())
}

impl Views {
    pub fn open(server: &str, label: &Label, server_deps: &ServerDeps) -> Result<Self> {
        let paths = WritePath::all_of(server, label, server_deps)?;
        let commons = Arc::new(server_deps.sandbox.commons(Level::Overlay)?);
        let mut all = Vec::new();
        for path in paths {
            let confined = confine(&path.view, server_deps)?;
            let standing = Standing::open(&confined, commons.clone())?.into();
            all.push(PathView { path, standing, history: confined.inner_history() });
        }
        Ok(Self {
            shows_labelled: all.iter().any(|one| one.path.shows_labelled()),
            commons,
            all,
            policy: server_deps.policy.digest(),
            declared: server_deps.rule(server)?.write.clone(),
            label: label.clone(),
            has_lost_path: false.into(),
            last_call: Mutex::default(),
        })
    }

    /// What a server needs to start in them.
    pub fn for_service(&self) -> Vec<ServiceView<'_>> {
        let mut views = Vec::new();
        for PathView { path, standing, history } in &self.all {
            let history = if path.file().is_none() { history.as_slice() } else { &[] };
            views.push(ServiceView { place: &path.place, file: path.file(), ground: standing.ground(), history });
        }
        views
    }

    /// Present if the server needs a home that is kept for this label alone.
    pub fn home_label(&self) -> Option<&Label> {
        self.shows_labelled.then_some(&self.label)
    }

    pub fn is_under(&self, policy: Digest) -> bool {
        self.policy == policy
    }

    pub fn has_label(&self, label: &Label) -> bool {
        self.label == *label
    }

    /// Replays the person's edits. False if the server needs new views.
    pub fn catch_up(&self, server_deps: &ServerDeps) -> bool {
        let follows = |one: &PathView| one.standing.turn().catch_up(&PathKeeper(one, server_deps), true).is_ok();
        !self.has_lost_path.load(Ordering::Relaxed)
            && self.check_paths()
            && (self.shows_labelled || !self.all.iter().any(|one| one.path.shows_labelled()))
            && self.all.iter().all(follows)
    }

    /// Whether each path is still there. A single file that has once left its view is cut off from the server's mount.
    pub fn check_paths(&self) -> bool {
        let are_current = self.all.iter().all(|one| one.path.is_current());
        self.has_lost_path.fetch_or(!are_current, Ordering::Relaxed);
        are_current
    }

    /// Present once a secret has shown in one of them.
    pub fn exposure(&self) -> Option<Fault> {
        self.all.iter().find_map(|one| one.standing.exposure())
    }

    pub fn has_open_database(&self) -> bool {
        self.all.iter().any(|one| one.standing.turn().has_open_database(&one.path.view))
    }

    pub fn note_call(&self, session: SessionId, id: ProposalId) {
        let time = Instant::now();
        *self.last_call.lock() = Some(LastCall { session, id, time, next_landing: time });
    }

    /// The last call, if the server has written since and that is due to land. Each landing is a proposal, so a
    /// server that keeps writing gets them ever more seldom.
    pub fn late_writer(&self, is_last_chance: bool) -> Option<(SessionId, ProposalId)> {
        let mut last_call = self.last_call.lock();
        let last = last_call.as_mut().filter(|last| is_last_chance || last.next_landing <= Instant::now())?;
        let is_due = |PathView { path, standing, .. }: &PathView| {
            let mut turn = standing.turn();
            turn.notice(&path.view);
            (is_last_chance || turn.is_quiet()) && turn.is_written()
        };
        if self.exposure().is_some() || !self.all.iter().any(is_due) {
            return None;
        }
        last.next_landing = Instant::now() + last.time.elapsed().max(LEAST_PAUSE);
        Some((last.session, last.id))
    }
}
