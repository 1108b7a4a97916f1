//! Rehearsals, for policy tests: one session on a throw-away broker. Its calls are judged, approved and
//! spent as any are, and then finished with a given result instead of being performed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::rehearsal_scene::Scene;

use super::approval::gravest_target;
use super::{Answer, Approval, Broker, NewMandate, NewSession, OPERATOR, Request, Verdict};
use crate::call::{Call, Cancel, Code, Context, Json, ProposalId, Result, SessionId, Timestamp};
use crate::executor::{Chain, Executor};
use crate::home::Home;
use crate::policy::Terms;

pub struct Rehearsal {
    broker: Broker,
    scene: Scene,
    session: SessionId,
    /// Last, so that it is removed once the broker has closed its files.
    _folder: TempDir,
}

impl Rehearsal {
    /// Opens a session on a workspace that holds `files`, or with no workspace if those are absent.
    pub fn start(
        policy_folder: Option<&Path>,
        files: Option<&BTreeMap<String, String>>,
        session: NewSession,
        mandates: &[Terms],
    ) -> Result<Self> {
        let made = tempfile::tempdir().and_then(|folder| Ok((folder.path().canonicalize()?, folder)));
        let (top, _folder) = made.or_fault(Code::Io, "cannot make a temporary folder")?;
        let scene = Scene::new(top.join("workspace"), files.unwrap_or(&BTreeMap::new()))?;
        let broker = Broker::start_with(&Home::at(top.join("home")), policy_folder, Executor::for_rehearsal)?;
        for terms in mandates {
            broker.approvals.add_mandate(OPERATOR, NewMandate { terms: terms.clone(), ..NewMandate::default() })?;
        }
        let session =
            broker.sessions.open(NewSession { workspace: files.map(|_| scene.workspace.clone()), ..session })?.id;
        Ok(Self { broker, scene, session, _folder })
    }

    /// Gives the gate's first answer. A call that waits for a person is approved, or else withdrawn.
    pub fn step(&mut self, call: &Call, result: &Json, approve: bool) -> Result<Answer> {
        let (broker, session) = (&self.broker, self.session);
        self.scene.set_for(call, &broker.sessions.context(session)?.workspace)?;
        let request = Request { tool: call.tool.clone(), args: call.args.clone(), ..Request::default() };
        let answer = broker.calls.propose(session, request)?;
        match answer.verdict {
            Verdict::Pending if approve => {
                let confirm = Some(gravest_target(&broker.sessions.proposal(answer.id)?).cloned().unwrap_or_default());
                broker.calls.approve(answer.id, &Approval { confirm, ..Approval::default() })?;
                broker.calls.wait(session, answer.id, Duration::ZERO, &Cancel::default())?;
            }
            Verdict::Pending => drop(broker.calls.cancel(session, answer.id)?),
            Verdict::Granted | Verdict::Denied => {}
        }
        self.finish(answer.id, call, result).map(|()| answer)
    }

    /// Spends the call's grant, if it has one.
    fn finish(&mut self, id: ProposalId, call: &Call, result: &Json) -> Result<()> {
        let broker = &self.broker;
        let Some(grant) = broker.sessions.grant_of(id) else { return Ok(()) };
        let presented = broker.calls.authority.read(&grant.token, Timestamp::now())?;
        let prepared = broker.calls.prepare_granted(&presented, call, &Chain::default())?;
        let runs_tests = prepared.runs_tests();
        let (spent, proposal) = broker.calls.spend(presented, prepared, &Cancel::default())?;
        let mut done = broker.admin.executor.rehearse(spent, result);
        if !done.outcome.changes.is_empty() {
            self.scene.edits += 1;
        }
        if runs_tests {
            done.outcome.tested = Some(self.scene.tree()?);
        }
        broker.calls.finish(proposal, done).map(drop)
    }
}
