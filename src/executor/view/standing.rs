//! A view that stands while jobs run in it, and that their session's commands join. It follows the workspace, and
//! hands over what its programs wrote, one turn at a time.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

use super::confined::Confined;
use super::exposure::Exposure;
use super::pace::Pace;
use super::sight::SharedSight;
use crate::call::{Batch, Code, Context, Fault, Level, Result};
use crate::executor::change::{Node, Step, Transaction};
use crate::executor::git::Shadow;
use crate::executor::sandbox::{Commons, Ground, Lease, LiveTree, Sandbox, Staged};
use crate::executor::workspace::{Alarm, Layer, View};
use crate::policy::Limit;

/// What comes into sight in one round is replayed in the next.
const MAX_ROUNDS: usize = 3;
/// The least time between two looks at what raises no event, or at a build cache.
const CHECK_PAUSE: Duration = Duration::from_millis(250);
/// Such looks take at most this share of a core.
const CHECK_FACTOR: u32 = 20;

pub struct Standing {
    state: Arc<Mutex<State>>,
    pub sight: Arc<SharedSight>,
    /// Rings when a turn is due for a reason that the watchers' handles do not show.
    pub alarm: Alarm,
    _lease: Lease,
}

struct State {
    live: LiveTree,
    /// What the tree's `.git` links lead to. A shadow is removed when nobody holds it.
    shadows: Vec<Arc<Shadow>>,
    held: Vec<(Batch, Judged)>,
    is_replay_due: bool,
    check_at: Option<Instant>,
    check_pause: Duration,
    pace: Pace,
}

/// What a turn needs of its caller.
pub trait Keeper {
    fn view(&self) -> &View;
    /// What a program may see now.
    fn confine(&self) -> Result<Confined>;
    fn is_waiting(&self, batch: Batch) -> bool;
}

/// When changes are taken out of the view.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Only if nothing has been written for a while.
    Quiet,
    BeforeCommand,
    Ended,
}

/// The sole right to change what is known of a view.
pub struct Turn {
    state: ArcMutexGuard<RawMutex, State>,
    standing: Arc<Standing>,
}

/// What programs wrote, to be judged. Its turn lasts until it is settled. If it is dropped, they wait for the next.
pub struct Outgoing {
    turn: Turn,
    view: View,
    staged: Staged,
}

/// Staged paths, and what the transaction that was made of them would put there.
struct Judged {
    staged: Staged,
    steps: Vec<(PathBuf, Node)>,
    installs: BTreeSet<PathBuf>,
    touched: BTreeSet<PathBuf>,
}

impl Standing {
    pub fn open(confined: &Confined, commons: Arc<Commons>) -> Result<Self> {
        let Confined { view, masks, stand_ins, .. } = confined;
        let level = confined.level()?;
        let alarm = Alarm::new().or_fault(Code::Io, "cannot watch the workspace")?;
        let recording = view.record();
        let live = confined.sandbox.stand(level, commons, (view, &confined.site(level)), &stand_ins.files, &alarm)?;
        // A secret may have appeared while the tree was made.
        Exposure::new(view, masks, stand_ins, Level::Copy).poll().map_or(Ok(()), Err)?;
        let sight = SharedSight::new(live.ground().clone(), alarm.clone(), recording).into();
        let state = State {
            live,
            shadows: confined.shadows.clone(),
            held: Vec::new(),
            is_replay_due: false,
            check_at: None,
            check_pause: CHECK_PAUSE,
            pace: Pace::default(),
        };
        let _lease = confined.lease()?;
        Ok(Self { state: Arc::new(Mutex::new(state)), sight, alarm, _lease })
    }

    pub fn turn(self: &Arc<Self>) -> Turn {
        Turn { state: self.state.lock_arc(), standing: self.clone() }
    }

    pub fn ground(&self) -> &Ground {
        &self.sight.ground
    }

    /// Present once a program may have read a secret. Nothing may leave the view then.
    pub fn exposure(&self) -> Option<Fault> {
        self.sight.so_far().err()
    }
}

impl Turn {
    /// Replays what has changed in the workspace. Only `for_command` does that include build caches.
    pub fn catch_up(&mut self, keeper: &dyn Keeper, for_command: bool) -> Result<()> {
        let started = Instant::now();
        self.standing.alarm.silence();
        let is_check_due = self.state.check_at.take_if(|time| *time <= started).is_some();
        self.notice(keeper.view());
        let State { live, held, is_replay_due, .. } = &mut *self.state;
        for (_, judged) in held.extract_if(.., |(batch, _)| !keeper.is_waiting(*batch)) {
            judged.settle(live, keeper.view(), false);
            *is_replay_due = true;
        }
        if std::mem::take(is_replay_due) || is_check_due || for_command {
            for _ in 0..MAX_ROUNDS {
                let incoming = self.state.live.list_incoming(keeper.view(), for_command);
                let confined = self.confine(keeper)?;
                let site = confined.site(self.standing.ground().level);
                let replayed = self.state.live.replay(&confined.view, incoming, &site, &confined.stand_ins.files);
                self.state.shadows.clone_from(&confined.shadows);
                if !replayed.or_fault(Code::Io, "cannot bring the session's view up to date")? {
                    break;
                }
            }
        }
        if is_check_due {
            self.state.check_pause = CHECK_PAUSE.max(started.elapsed() * CHECK_FACTOR);
        }
        self.standing.sight.so_far()
    }

    pub fn notice(&mut self, view: &View) {
        let news = self.state.live.notice(view);
        self.state.is_replay_due |= news.is_edited;
        if news.is_written {
            self.state.pace.note_write();
        } else if news.is_partial {
            self.state.pace.suspect_write();
        }
        if news.is_partial || news.is_rebuilt {
            let due = Instant::now() + self.state.check_pause;
            self.state.check_at.get_or_insert(due);
        }
    }

    fn confine(&self, keeper: &dyn Keeper) -> Result<Confined> {
        let confined = keeper.confine()?;
        self.standing.sight.check_links(&confined.view, &confined.masks, &confined.stand_ins)?;
        Ok(confined)
    }

    /// What to wait on for the next turn, and until when. The time for a landing counts only if the waiter `lands`.
    pub fn next(&self, view: &View, lands: bool) -> (Vec<OwnedFd>, Option<Instant>) {
        let landing = self.state.pace.due_at().filter(|_| lands);
        (self.state.live.handles(view), landing.into_iter().chain(self.state.check_at).min())
    }

    pub fn is_quiet(&self) -> bool {
        self.state.pace.due_at().is_some_and(|time| time <= Instant::now())
    }

    /// Whether a database has changes that cannot be taken until it is closed.
    pub fn has_open_database(&mut self, view: &View) -> bool {
        self.notice(view);
        self.state.live.has_open_database()
    }

    pub fn is_written(&mut self) -> bool {
        !self.list(Occasion::BeforeCommand).is_empty()
    }

    /// A job that went on writing a file of a held transaction would supersede that, so such a file waits with it.
    fn list(&mut self, occasion: Occasion) -> Staged {
        let State { live, held, .. } = &mut *self.state;
        live.list_outgoing(|path, is_open| {
            held.iter().any(|(_, judged)| judged.staged.has(path)) && (occasion != Occasion::Ended || is_open())
        })
    }

    /// What programs have written, if anything, as a layer and what to collect that with.
    pub fn take(
        mut self,
        keeper: &dyn Keeper,
        occasion: Occasion,
        sandbox: &Sandbox,
    ) -> Result<Option<(Outgoing, Confined, Layer)>> {
        self.catch_up(keeper, false)?;
        let mut staged = self.list(occasion);
        if occasion == Occasion::Quiet && !staged.is_empty() && !self.state.pace.admits(staged.last_change()) {
            return Ok(None);
        }
        self.state.pace.note_landing();
        if staged.is_empty() {
            return Ok(None);
        }
        let mut confined = self.confine(keeper)?;
        let view = confined.view.clone();
        // After `confined` has begun to record, so that no change of the workspace's falls between the two.
        self.notice(&view);
        // What that has taken in is replayed in the next turn.
        self.standing.alarm.ring();
        confined.meanwhile.add(self.state.live.behind(&view));
        if staged.bytes() > view.policy.bytes(Limit::DiskMib) {
            Outgoing { turn: self, view, staged }.refuse();
            let message = "its changes are larger than the policy's limits.disk_mib, so none is applied";
            return Err(Fault::new(Code::LimitReached, message));
        }
        let layer = self.state.live.stage(&view, &mut staged, sandbox.scratch()?);
        let mut layer = layer.or_fault(Code::Io, "cannot collect the command's changes")?;
        self.standing.sight.check(&view, &confined.site(self.standing.ground().level))?;
        confined.stand_ins.remove_unchanged(&mut layer);
        Ok(Some((Outgoing { turn: self, view, staged }, confined, layer)))
    }
}

impl Outgoing {
    /// None of it lands, and all of it leaves the view.
    pub fn refuse(self) {
        self.settle(&Transaction::default(), [PathBuf::new()].into(), false, None);
    }

    /// `left_out` leaves the view. So does the transaction unless it `has_landed`, or once it no longer waits `as_batch`.
    pub fn settle(
        self,
        transaction: &Transaction,
        left_out: BTreeSet<PathBuf>,
        has_landed: bool,
        as_batch: Option<Batch>,
    ) {
        let Self { mut turn, view, staged } = self;
        let State { live, held, is_replay_due, .. } = &mut *turn.state;
        live.note_judged(&staged);
        live.refuse(staged.paths().filter(|path| path.ancestors().any(|top| left_out.contains(top))).cloned());
        for (_, earlier) in held.iter_mut() {
            earlier.forget(&staged);
        }
        let judged = Judged::new(staged, transaction);
        match as_batch {
            Some(batch) => held.push((batch, judged)),
            None => judged.settle(live, &view, has_landed),
        }
        *is_replay_due = true;
        turn.standing.alarm.ring();
    }
}

impl Judged {
    fn new(staged: Staged, transaction: &Transaction) -> Self {
        let mut steps = Vec::new();
        for step in &transaction.steps {
            if let Step::Replace { path, after, .. } = step {
                steps.push((path.clone(), after.clone()));
            }
        }
        let [installs, touched] =
            [&transaction.installs, &transaction.touched].map(|paths| paths.iter().cloned().collect());
        Self { staged, steps, installs, touched }
    }

    /// Leaves the paths that have been judged again to that later judgement.
    fn forget(&mut self, later: &Staged) {
        self.steps.retain(|(path, _)| !later.has(path));
        self.installs.retain(|path| !later.has(path));
    }

    /// The workspace itself shows what came of a step. Installed files have no digest, so they count only if the
    /// transaction is known to have landed. Otherwise the replay compares them.
    fn settle(self, live: &mut LiveTree, view: &View, has_landed: bool) {
        let (mut landed, mut refused) = (self.touched, BTreeSet::new());
        for (path, after) in self.steps {
            let stands = view.node(&path).is_ok_and(|now| now == after || (now.is_folder() && after.is_folder()));
            if stands { &mut landed } else { &mut refused }.insert(path);
        }
        let is_installed = |path: &Path| has_landed && path.ancestors().any(|top| self.installs.contains(top));
        live.note_landed(view, &self.staged, |path| landed.contains(path) || is_installed(path));
        live.refuse(refused);
        if !has_landed {
            live.refuse(self.installs);
        }
    }
}
