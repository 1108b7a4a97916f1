//! Runs a command in its session's standing view. Another thread watches the program, while the call's own keeps
//! the view in step and proposes what a job has written.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Ended;
use crate::call::{Code, Context, Fault, Result};
use crate::executor::jobs::Job;
use crate::executor::sandbox::{Program, Ran};
use crate::executor::tools::landing::{ChangeReport, Landing, Take, ViewKeeper};
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::view::{Confined, Member, Occasion};
use crate::executor::workspace::View;

/// Events come in bursts, which one turn then takes together.
const BURST: Duration = Duration::from_millis(5);

type Finish = Box<dyn FnOnce(Ended, &Run) -> Result<Progress>>;

pub struct Attendant {
    member: Member,
    view: View,
    /// The other thread sends this just before it rings the member's alarm.
    outcome: Receiver<Result<(Confined, Ran)>>,
    /// Why the view could not be kept up, which ends the program.
    failure: Option<Fault>,
    job: Arc<Job>,
    finish: Finish,
}

/// Makes the view what a new command expects: the workspace as it is, with no change in it that a job has yet to land.
pub fn prepare(member: &Member, view: &View, run: &Run) -> Result<()> {
    let mut turn = member.standing().turn();
    turn.catch_up(&ViewKeeper(view, run), true)?;
    let is_written = turn.is_written();
    drop(turn);
    if is_written {
        member.wait_for_landing();
        member.standing().turn().catch_up(&ViewKeeper(view, run), false)?;
    }
    Ok(())
}

impl Attendant {
    pub fn start(
        member: Member,
        confined: Confined,
        program: Program,
        run: &Run,
        job: Arc<Job>,
        finish: impl FnOnce(Ended, &Run) -> Result<Progress> + 'static,
    ) -> Result<Progress> {
        let (token, cancel, alarm, view) =
            (run.token()?, run.cancel.clone(), member.alarm.clone(), confined.view.clone());
        let (sender, outcome) = mpsc::channel();
        let watch = move || {
            let ran = confined.run(&token, program, &cancel);
            let _ = sender.send(ran.map(|ran| (confined, ran)));
            alarm.ring();
        };
        std::thread::Builder::new().spawn(watch).or_fault(Code::Io, "cannot start a thread")?;
        let attendant = Self { member, view, outcome, failure: None, job, finish: Box::new(finish) };
        attendant.attend(ChangeReport::default(), run)
    }

    fn attend(mut self, mut changes: ChangeReport, run: &Run) -> Result<Progress> {
        loop {
            changes.take_news().into_iter().for_each(|news| self.job.note(news));
            self.member.alarm.silence();
            if let Ok(outcome) = self.outcome.try_recv() {
                let (confined, ran) = outcome.inspect_err(|_| self.keep_written())?;
                return self.land_last(Ended { confined, ran, changes }, run);
            }
            let waiting = self.member.take_waiting();
            let occasion = match self.keep_up(run) {
                _ if !waiting.is_empty() => Occasion::BeforeCommand,
                Ok(true) => Occasion::Quiet,
                Ok(false) => {
                    self.wait();
                    continue;
                }
                Err(fault) => {
                    self.failure = Some(fault);
                    run.cancel.set();
                    wait_for(&[self.member.alarm.as_fd()], None);
                    continue;
                }
            };
            match Landing::of_view(changes, self.member.standing(), &self.view, occasion, Take::All, run) {
                Landing::Over(report) => changes = report,
                proposal => {
                    return proposal.then(run, move |changes, run| {
                        drop(waiting);
                        self.attend(changes, run)
                    });
                }
            }
        }
    }

    /// Says whether a quiet job's changes are due to land.
    fn keep_up(&self, run: &Run) -> Result<bool> {
        let mut turn = self.member.standing().turn();
        turn.catch_up(&ViewKeeper(&self.view, run), false)?;
        Ok(turn.is_quiet() && self.member.lands_when_quiet())
    }

    fn wait(&self) {
        let standing = self.member.standing();
        let (handles, until) = standing.turn().next(&self.view, self.member.lands_when_quiet());
        let alarms = [self.member.alarm.as_fd(), standing.alarm.as_fd()];
        if !wait_for(&[&alarms, handles.iter().map(AsFd::as_fd).collect::<Vec<_>>().as_slice()].concat(), until) {
            wait_for(&[self.member.alarm.as_fd()], Some(Instant::now() + BURST));
        }
    }

    fn keep_written(&self) {
        let standing = self.member.standing();
        if standing.exposure().is_none() && standing.turn().is_written() {
            self.member.keep_view();
        }
    }

    fn land_last(self, Ended { confined, ran, changes }: Ended, run: &Run) -> Result<Progress> {
        let Self { member, view, failure, finish, .. } = self;
        Landing::of_view(changes, member.standing(), &view, Occasion::Ended, Take::All, run).then(
            run,
            move |mut changes, run| {
                if changes.is_postponed {
                    member.keep_view();
                    changes.notes.push(
                        "What has not landed stays in the session's view, and lands with its next command.".into(),
                    );
                }
                changes.error = changes.error.or(failure);
                drop(member);
                finish(Ended { confined, ran, changes }, run)
            },
        )
    }
}

/// Says whether the first of them is readable.
fn wait_for(handles: &[BorrowedFd], until: Option<Instant>) -> bool {
    let mut polled: Vec<_> = handles.iter().map(|handle| PollFd::new(*handle, PollFlags::POLLIN)).collect();
    let time = until.map(|until| until.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
    // An interrupted wait only brings the next turn forward.
    let _ = poll(&mut polled, time.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX)));
    polled.first().and_then(PollFd::any) == Some(true)
}
