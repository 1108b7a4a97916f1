//! Notices a secret that comes into a running command's sight. The command may have read it, so nothing
//! that it wrote or printed may leave.
//!
//! An overlay shows whatever the person saves meanwhile. A copy shows only what was there while it was made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::lent::Lent;
use super::stand_ins::StandIns;
use crate::call::{Code, Fault, Level, Result};
use crate::executor::workspace::{View, shown};

/// After a look at the names, or at the files that were written, it waits this many times as long before the next.
/// Where folders have no watch a look can be slow, and the command's output is not read during one.
const PAUSE_FACTOR: u32 = 10;

pub struct Exposure<'a> {
    view: View,
    /// What its paths are named from. Empty for the workspace.
    base: PathBuf,
    masks: &'a BTreeSet<PathBuf>,
    stand_ins: &'a StandIns,
    level: Level,
    has_looked: bool,
    next_look: Instant,
    next_scan: Instant,
    exposed: Option<PathBuf>,
}

impl<'a> Exposure<'a> {
    pub fn new(view: &View, masks: &'a BTreeSet<PathBuf>, stand_ins: &'a StandIns, level: Level) -> Self {
        Self {
            view: view.clone(),
            base: PathBuf::new(),
            masks,
            stand_ins,
            level,
            has_looked: false,
            next_look: Instant::now(),
            next_scan: Instant::now(),
            exposed: None,
        }
    }

    /// A lent folder is never copied, so at both levels it shows what comes meanwhile, as an overlay does.
    pub fn of_lent(lent: &'a Lent) -> Self {
        Self { base: lent.view.path().into(), ..Self::new(&lent.view, &lent.masks, &lent.stand_ins, Level::Overlay) }
    }

    /// To be asked again and again while the command runs, and first when a copy has been made.
    pub fn poll(&mut self) -> Option<Fault> {
        match self.level {
            Level::Overlay if Instant::now() >= self.next_look => self.look(false),
            Level::Copy if !self.has_looked => self.look(true),
            Level::Overlay | Level::Copy => {}
        }
        self.fault()
    }

    /// To be asked when the command has ended.
    pub fn conclude(&mut self) -> Result<()> {
        if self.level == Level::Overlay {
            self.look(true);
        }
        self.fault().map_or(Ok(()), Err)
    }

    fn look(&mut self, thoroughly: bool) {
        self.has_looked = true;
        if self.exposed.is_none() {
            let started = Instant::now();
            self.exposed = self.view.newly_protected(self.masks, thoroughly);
            self.next_look = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        }
        let started = Instant::now();
        if self.exposed.is_none() && (thoroughly || started >= self.next_scan) {
            self.exposed = self.stand_ins.newly_exposed(&self.view, self.masks);
            self.next_scan = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        }
    }

    fn fault(&self) -> Option<Fault> {
        self.exposed.as_ref().map(|path| became_protected(&self.base.join(path)))
    }
}

pub fn became_protected(path: &Path) -> Fault {
    let path = shown(path);
    let message =
        format!("{path} became protected while the command ran, so its output and changes are dropped: run it again");
    Fault::new(Code::Clash, message)
}
