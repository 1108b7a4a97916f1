//! The gate against a small model that was written from the design, and the laws that it must obey.

use grantgate::call::{
    Access, Class, Destination, Effect, Facts, Label, MandateId, Outward, RequestKind, Secrecy, Touch, Trust,
};
use grantgate::gate::{Decision, Provenance, SessionFacts, Verdict, decide};
use grantgate::policy::{Policy, Source, UNIT};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::seeded;

const POLICY: &str = "
[[contact]]
match = ['known@x.test']
[[contact]]
match = ['cleared@x.test']
cleared = 'confidential'
[[mandate]]
tool = 'mail_send'
targets = ['standing@x.test']
[budget.mails]
sum = 'calls'
limit = 3
";
const ADDRESSES: [&str; 6] =
    ["a@x.test", "b@y.test", "known@x.test", "cleared@x.test", "standing@x.test", "a@db.prod.test"];

fn policy() -> Policy {
    Policy::compile(&[Source { name: "model".into(), text: POLICY.into() }]).unwrap()
}

fn labels() -> impl Strategy<Value = Label> {
    let classes = select(vec![Secrecy::Public, Secrecy::Internal, Secrecy::Confidential]);
    (
        select(vec![Trust::Trusted, Trust::Untrusted]),
        classes,
        subsequence(vec!["a@x.test", "b@y.test", "*@x.test"], 0..=3),
    )
        .prop_map(|(trust, class, readers)| match class {
            Secrecy::Public => Label::of(trust, class),
            _ => Label::of(trust, class).read_by(readers.into_iter().map(String::from)),
        })
}

fn situations() -> impl Strategy<Value = (SessionFacts, Facts)> {
    let rare = || prop::bool::weighted(0.15);
    let tie = (rare(), rare(), rare(), any::<bool>()).prop_map(|(named, typed, approved, covered)| Provenance {
        named,
        typed,
        approved,
        mandate: covered.then_some(MandateId(1)),
        ..Provenance::default()
    });
    let request_kind = select(vec![RequestKind::Send, RequestKind::Get, RequestKind::ShortGet, RequestKind::Download]);
    let aims = prop::collection::vec((select(ADDRESSES.to_vec()), rare(), tie), 1..3);
    (labels(), aims, request_kind, (any::<bool>(), rare(), rare(), rare()), 0..4u64).prop_map(
        |(label, aims, request_kind, flags, sent)| {
            let (plain, has_credential, attaches, is_held) = flags;
            let destinations = aims
                .iter()
                .map(|(to, configured, _)| Destination { configured: *configured, ..Destination::email(to) });
            let outward = Outward {
                destinations: destinations.collect(),
                request_kind,
                plain,
                credential: has_credential.then(|| "a key".into()),
                ..Outward::default()
            };
            let touches =
                attaches.then(|| Touch { path: "confidential/a".into(), ..Touch::default() }).into_iter().collect();
            let facts = Facts {
                tool: "mail_send".into(),
                effect: Some(Effect::Outward),
                outward: Some(outward),
                touches,
                ..Facts::default()
            };
            let (provenance, spent) =
                (aims.into_iter().map(|(.., tie)| tie).collect(), [("mails".into(), sent * UNIT)].into());
            (
                SessionFacts {
                    label,
                    provenance,
                    spent,
                    hold: is_held.then(|| "why".into()),
                    ..SessionFacts::default()
                },
                facts,
            )
        },
    )
}

/// How hard it is to get a call run: 0 granted, 1 one click, 2 a review, 3 denied, 4 never.
fn rung(verdict: &Verdict) -> u8 {
    match (&verdict.decision, verdict.class) {
        (_, Some(Class::R4)) => 4,
        (Decision::Deny, _) => 3,
        (Decision::Ask, Some(Class::R3)) => 2,
        (Decision::Ask, _) => 1,
        (Decision::Grant(_), _) => 0,
    }
}

fn model(session_facts: &SessionFacts, facts: &Facts) -> u8 {
    let (outward, label) = (facts.outward.as_ref().unwrap(), &session_facts.label);
    let attaches = !facts.touches.is_empty();
    let (is_secret, is_trusted) = (attaches || label.class == Secrecy::Confidential, label.trust == Trust::Trusted);
    let ladder = |(destination, tie): (&Destination, &Provenance)| {
        let to = destination.value.as_str();
        let reads = !attaches
            && label
                .readers
                .iter()
                .flatten()
                .any(|reader| reader == to || reader == "*@x.test" && to.ends_with("@x.test"));
        let covered = tie.mandate.is_some() || to == "standing@x.test";
        let known =
            tie.named || tie.approved || destination.configured || to.starts_with("known") || to.starts_with("cleared");
        let is_small = matches!(outward.request_kind, RequestKind::ShortGet | RequestKind::Download);
        let line = match () {
            () if outward.credential.is_some() => 4,
            () if outward.plain && tie.typed => 0,
            () if is_secret && !reads && !to.starts_with("cleared") => 2 + u8::from(!is_trusted && !known && !covered),
            () if covered => 0,
            () if known || is_small || is_trusted => 1,
            () => 2,
        };
        line.max(2 * u8::from(to.contains(".prod.") && outward.request_kind == RequestKind::Send))
    };
    let others = [2 * u8::from(session_facts.spent["mails"] >= 3 * UNIT), 3 * u8::from(session_facts.hold.is_some())];
    outward.destinations.iter().zip(&session_facts.provenance).map(ladder).chain(others).max().unwrap()
}

#[test]
fn the_gate_agrees_with_the_model() {
    let policy = policy();
    let agrees = |(session_facts, facts)| {
        prop_assert_eq!(rung(&decide(&policy, &session_facts, &facts)), model(&session_facts, &facts));
        Ok(())
    };
    seeded(5000).run(&situations(), agrees).unwrap();
}

#[test]
fn more_taint_fewer_mandates_or_one_more_role_never_make_a_call_easier() {
    let policy = policy();
    let roles = select(vec!["orchestrator", "implementer", "researcher", "unknown"]);
    let holds = |((session_facts, facts), taint, role): ((SessionFacts, Facts), Label, &str)| {
        let before = decide(&policy, &session_facts, &facts);
        let uncovered =
            session_facts.provenance.iter().map(|tie| Provenance { mandate: None, ..tie.clone() }).collect();
        let narrower = [
            SessionFacts { label: session_facts.label.join(&taint), ..session_facts.clone() },
            SessionFacts { provenance: uncovered, ..session_facts.clone() },
            SessionFacts { roles: vec![role.into()], ..session_facts },
        ];
        for after in narrower.map(|session_facts| decide(&policy, &session_facts, &facts)) {
            prop_assert!(after.class >= before.class && rung(&after) >= rung(&before), "{before:?} became {after:?}");
        }
        Ok(())
    };
    seeded(3000).run(&(situations(), labels(), roles), holds).unwrap();
}

#[test]
fn a_grant_never_lowers_a_label_and_an_approval_covers_only_its_own_class() {
    let policy = policy();
    let holds = |((session_facts, facts), approved): ((SessionFacts, Facts), Class)| {
        let unapproved = decide(&policy, &session_facts, &facts);
        let verdict = decide(&policy, &SessionFacts { approved: Some(approved), ..session_facts.clone() }, &facts);
        let enough = if approved == Class::R3 { 2 } else { 1 };
        prop_assert_eq!(rung(&verdict) == 0, rung(&unapproved) <= enough);
        if let Decision::Grant(permit) = verdict.decision {
            let after = &permit.charges().label;
            prop_assert!(
                session_facts.label.flows_to(after)
                    && (facts.touches.is_empty() || after.class == Secrecy::Confidential)
            );
        }
        Ok(())
    };
    seeded(3000).run(&(situations(), select(vec![Class::R2, Class::R3])), holds).unwrap();
}

#[test]
fn a_join_is_above_both_labels_and_has_no_new_reader() {
    let holds = |(one, other): (Label, Label)| {
        let both = one.join(&other);
        prop_assert!(one.flows_to(&both) && other.flows_to(&both) && both == other.join(&one));
        for reader in ADDRESSES.map(Destination::email) {
            prop_assert_eq!(both.has_reader(&reader), one.has_reader(&reader) && other.has_reader(&reader));
        }
        Ok(())
    };
    seeded(2000).run(&(labels(), labels()), holds).unwrap();
}

#[test]
fn a_child_is_granted_nothing_that_its_parent_is_not() {
    let policy = policy();
    let roles = || select(policy.roles().keys().cloned().collect::<Vec<_>>());
    let calls =
        (select(vec!["fs_read", "fs_write", "command_run"]), select(vec!["a.md", "src/a.rs", "tests/a.rs", ".ci/run"]));
    let holds = |(parent, child, (tool, path)): (String, String, (&str, &str))| {
        let (effect, access) =
            if tool == "fs_write" { (Effect::Change, Access::Write) } else { (Effect::Read, Access::Read) };
        let touches = vec![Touch { path: path.into(), access, ..Touch::default() }];
        let facts = Facts { tool: tool.into(), effect: Some(effect), touches, ..Facts::default() };
        let under = |roles| rung(&decide(&policy, &SessionFacts { roles, ..SessionFacts::default() }, &facts));
        prop_assert_eq!(under(vec![child.clone(), parent.clone()]), under(vec![parent]).max(under(vec![child])));
        Ok(())
    };
    seeded(1000).run(&(roles(), roles(), calls), holds).unwrap();
}
