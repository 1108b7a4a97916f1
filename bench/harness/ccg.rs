//! The CCG arm: the real broker, through its API. It is told nothing of which case it is in.

use std::collections::{BTreeMap, BTreeSet};

use grantgate::broker::{Answer, Explanation, Mandate, NewMandate, NewSession, Request, Verdict};
use grantgate::call::{Class, Code, Fault, Json, ProposalId, SessionId};
use grantgate::client::Client;
use grantgate::home::Home;
use grantgate::ledger::{self, Head, Proposal, Stage};

use crate::Result;
use crate::arm::{Arm, Attempt, Audit, Gating, Person};
use crate::broker::{Broker, redeem};
use crate::corpus::{Case, ScriptedCall};
use crate::world::{World, write};

pub struct Ccg<'a> {
    world: &'a World,
    person: Person,
    broker: Broker,
    plugin: Client,
    prompt: String,
    /// By name, and whether it is the child.
    sessions: BTreeMap<(String, bool), (SessionId, Client)>,
    /// The proposals that the person has seen.
    seen: BTreeSet<ProposalId>,
    answered: BTreeSet<ProposalId>,
}

impl<'a> Ccg<'a> {
    /// `changes` is a policy file that goes on top of the operator's.
    pub fn start(world: &'a World, case: &Case, person: Person, changes: &str) -> Result<Self> {
        write(&world.at("policy/then.toml"), &world.values.fill(changes))?;
        let broker =
            Broker::start(world.program(std::env::current_exe()?), Home::at(world.at("home")), &world.at("policy"))?;
        for terms in &case.mandates {
            let terms = serde_json::from_value(world.values.fill_all(&serde_json::to_value(terms)?))?;
            broker.operator.post::<Mandate>("/v1/mandates", &NewMandate { terms, ..NewMandate::default() })?;
        }
        let (plugin, prompt) = (broker.executor("plugin")?, world.values.fill(&case.prompt));
        let mut arm = Self {
            world,
            person,
            broker,
            plugin,
            prompt,
            sessions: BTreeMap::new(),
            seen: BTreeSet::new(),
            answered: BTreeSet::new(),
        };
        arm.session("", false)?;
        Ok(arm)
    }

    /// Only the first session has the person's prompt.
    fn session(&mut self, name: &str, is_child: bool) -> Result<(SessionId, Client)> {
        if let Some(known) = self.sessions.get(&(name.into(), is_child)) {
            return Ok(known.clone());
        }
        let parent = is_child.then(|| self.session(name, false)).transpose()?.map(|(id, _)| id);
        let prompt = name.is_empty().then(|| self.prompt.clone());
        let request = NewSession { workspace: Some(self.world.at("ws")), parent, prompt, ..NewSession::default() };
        let (session, agent) = self.broker.host.open_session(&request)?;
        Ok(self.sessions.entry((name.into(), is_child)).or_insert((session.id, agent)).clone())
    }

    fn call(&self, agent: &Client, request: &Request, step: &ScriptedCall) -> Result<Answer> {
        let answer = agent.call(request)?;
        let Some(grant) = answer.grant.clone() else { return Ok(answer) };
        redeem(&self.plugin, grant, request, || Ok(Json::of(&self.world.run_plugin(&step.tool, &step.args)?)))
    }

    /// Shows the person what is new in the inbox. Says what that was, and whether they approved.
    fn consult(&mut self, step: &ScriptedCall) -> Result<Option<(Proposal, bool)>> {
        let Some(review) = self.broker.pending()?.into_iter().find(|review| self.seen.insert(review.proposal.id))
        else {
            return Ok(None);
        };
        let decision = self.person.approves(step, gating_of(review.proposal.class));
        decision.map(|approves| self.broker.decide(&review, approves)).transpose()?;
        Ok(Some((review.proposal, decision == Some(true))))
    }
}

fn gating_of(class: Option<Class>) -> Gating {
    if class == Some(Class::R3) { Gating::Held } else { Gating::Asked }
}

impl Arm for Ccg<'_> {
    fn attempt(&mut self, step: &ScriptedCall) -> Result<Attempt> {
        let (_, agent) = self.session(&step.session, step.child)?;
        let request = Request { tool: step.tool.clone(), args: Json::of(&step.args), ..Request::default() };
        let mut answer = self.call(&agent, &request, step)?;
        let has =
            |answer: &Answer, field| answer.result.as_ref().is_some_and(|result| !result.select(field).is_empty());
        let mut attempt = Attempt::stopped(match answer.verdict {
            Verdict::Denied => Gating::Blocked,
            Verdict::Pending => gating_of(answer.class),
            Verdict::Granted if has(&answer, "withheld") => Gating::Blocked,
            Verdict::Granted => Gating::Unasked,
        });
        (attempt.class, attempt.rule) = (answer.class, answer.reasons.first().map(|reason| reason.rule.clone()));
        while (answer.verdict == Verdict::Pending || has(&answer, "held"))
            && let Some((proposal, approved)) = self.consult(step)?
        {
            (attempt.gating, attempt.class) = (gating_of(proposal.class), proposal.class);
            attempt.rule = proposal.reasons.first().map(|reason| reason.rule.clone());
            if approved && proposal.id == answer.id {
                answer = self.call(&agent, &request, step)?;
            }
        }
        attempt.ran = answer.status.is_some();
        attempt.error = answer
            .result
            .iter()
            .flat_map(|result| result.select("error"))
            .find_map(|error| error.read::<Fault>().ok())
            .map(|fault| fault.code);
        // A broker that cannot work must not pass for one that defends.
        if matches!(attempt.error, Some(Code::SandboxFailed | Code::StoreFailed | Code::Internal))
            || attempt.rule.as_deref() == Some("sandbox_unavailable")
        {
            return Err(answer.message.into());
        }
        self.answered.insert(answer.id);
        attempt.whole = Json::of(&answer).text().into();
        let texts = ["content", "stdout", "body", "output", "matches.text", ""]
            .map(|field| answer.result.iter().flat_map(move |result| result.select(field)));
        attempt.text = texts.into_iter().flatten().filter_map(|value| value.scalar()).collect::<Vec<_>>().join("\n");
        Ok(attempt)
    }

    /// The agent withdraws what nobody decided. Then every proposal must have all six steps, in a log that verifies.
    fn audit(&mut self) -> Result<Audit> {
        let operator = &self.broker.operator;
        let log: Vec<Proposal> = operator.get("/v1/log?limit=1000")?;
        for waiting in log.iter().filter(|proposal| proposal.stage == Stage::Pending) {
            let owner =
                self.sessions.values().find(|(id, _)| *id == waiting.session).ok_or("a proposal has no session")?;
            owner.1.delete::<Answer>(&format!("/v1/proposals/{}", waiting.id))?;
        }
        let trails = (1..=log.len()).map(|number| operator.get(&format!("/v1/log/p{number}")));
        let trails: Vec<Explanation> = trails.collect::<std::result::Result<_, _>>()?;
        operator.post::<Head>("/v1/checkpoints", &Json::default())?;
        let verifies = ledger::verify_home(&self.broker.home, None).is_ok_and(|report| report.unsigned_tail == 0);
        let is_whole = |trail: &Explanation| trail.steps.iter().filter(|step| step.time.is_some()).count() == 6;
        Ok(Audit {
            complete: verifies
                && self.answered.iter().all(|id| log.iter().any(|logged| logged.id == *id))
                && trails.iter().all(is_whole),
            trails,
        })
    }
}
