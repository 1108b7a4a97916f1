//! Launchers that have set up all that the next command in the same place will need. One thread starts
//! them and another clears used ones away, both out of any caller's time.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::nursery::Nursery;
use super::process::Launcher;
use super::protocol::Stage;
use crate::call::{Code, Context, Result};

/// One for the next command, and one being set up meanwhile.
const KEPT: usize = 2;
/// A short command is over by then, so that setting up the next launcher does not slow it.
const PAUSE: Duration = Duration::from_millis(8);

type Chore = Box<dyn FnOnce() + Send>;

pub struct Spares {
    folder: PathBuf,
    pub nursery: Arc<Nursery>,
    /// The oldest first.
    ready: Arc<Mutex<VecDeque<Spare>>>,
    last_taken: Mutex<Option<Instant>>,
    starts: Sender<Chore>,
    removals: Sender<Chore>,
}

struct Spare {
    stage: Stage,
    /// From before the launcher started.
    mounted: Vec<Option<Identity>>,
    launcher: Launcher,
}

/// A device, an inode, and the time that tells a file from a later one with its number.
type Identity = (u64, u64, Option<SystemTime>);

/// What stands at each path that a launcher mounts or hides. A mount belongs to a file and not to its name: a
/// toolchain that is made anew is missing from an older launcher, and a hidden file that is saved anew shows there.
fn mounted_by(stage: &Stage) -> Vec<Option<Identity>> {
    let identity = |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino(), file.created().ok()));
    stage.readable.iter().chain(&stage.holes).map(identity).collect()
}

/// Hands what it holds to the thread that clears away, when it is dropped.
pub struct Used(Option<Box<dyn Send>>, Sender<Chore>);

fn worker() -> Result<Sender<Chore>> {
    let (chores, queue) = mpsc::channel::<Chore>();
    let thread = std::thread::Builder::new().spawn(move || queue.into_iter().for_each(|chore| chore()));
    thread.or_fault(Code::Io, "cannot start a thread").map(|_| chores)
}

/// Returns when the chores that a worker has now are done.
fn wait_for(worker: &Sender<Chore>) {
    let (done, finished) = mpsc::channel::<()>();
    let _ = worker.send(Box::new(move || drop(done)));
    let _ = finished.recv();
}

impl Spares {
    pub fn new(folder: PathBuf) -> Result<Self> {
        Ok(Self {
            folder,
            nursery: Arc::default(),
            ready: Arc::default(),
            last_taken: Mutex::default(),
            starts: worker()?,
            removals: worker()?,
        })
    }

    /// A spare one, or else a new one.
    pub fn take(&self, stage: &Stage) -> Result<Launcher> {
        while let Some(spare) = self.take_oldest(stage) {
            if spare.launcher.is_alive() && spare.mounted == mounted_by(stage) {
                return Ok(spare.launcher);
            }
            self.used(spare);
        }
        Launcher::start(&self.nursery, &self.folder, stage, None)
    }

    fn take_oldest(&self, stage: &Stage) -> Option<Spare> {
        let mut ready = self.ready.lock();
        let place = ready.iter().position(|spare| spare.stage == *stage)?;
        ready.remove(place)
    }

    pub fn replenish(&self, stage: Stage) {
        let is_busy = self.last_taken.lock().replace(Instant::now()).is_some_and(|then| then.elapsed() < PAUSE * 2);
        let ready = self.ready.clone();
        let folder = self.folder.clone();
        let removals = self.removals.clone();
        let nursery = self.nursery.clone();
        let _ = self.starts.send(Box::new(move || {
            std::thread::sleep(if is_busy { Duration::ZERO } else { PAUSE });
            let have = ready.lock().iter().filter(|spare| spare.stage == stage).count();
            let mounted = mounted_by(&stage);
            for launcher in (have..if is_busy { KEPT } else { 1 })
                .filter_map(|_| Launcher::start(&nursery, &folder, &stage, None).ok())
            {
                let mut ready = ready.lock();
                ready.push_back(Spare { stage: stage.clone(), mounted: mounted.clone(), launcher });
                let oldest = (ready.len() > KEPT).then(|| ready.pop_front()).flatten();
                drop(oldest.map(|spare| Used(Some(Box::new(spare)), removals.clone())));
            }
        }));
    }

    pub fn used(&self, litter: impl Send + 'static) -> Used {
        Used(Some(Box::new(litter)), self.removals.clone())
    }

    /// Ends those that have mounted a workspace's caches, which are about to go.
    pub fn forget(&self, state: &Path) {
        wait_for(&self.starts);
        let mut ready = self.ready.lock();
        let (stale, others) = ready.drain(..).partition::<VecDeque<_>, _>(|spare| spare.stage.cache.starts_with(state));
        *ready = others;
        self.used(stale);
    }

    /// Ends them all, and returns when none is still being started or removed.
    pub fn close(&self) {
        wait_for(&self.starts);
        wait_for(&self.removals);
        self.ready.lock().clear();
        self.nursery.close();
    }
}

impl Drop for Used {
    fn drop(&mut self) {
        let litter = self.0.take();
        let _ = self.1.send(Box::new(move || drop(litter)));
    }
}
