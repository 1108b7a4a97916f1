//! The parts of one call, each on its own.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot run should stop")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use grantgate::call::{Access, Destination, Effect, Facts, Json, Outward, ProposalId, Timestamp, Touch};
use grantgate::gate::{Decision, Permit, SessionFacts, decide};
use grantgate::grant::Authority;
use grantgate::home::Home;
use grantgate::ledger::Ledger;
use grantgate::policy::{Policy, Source};

fn edit() -> Facts {
    let touch = Touch { path: "crates/server/src/routes/login.rs".into(), access: Access::Write, ..Touch::default() };
    Facts {
        tool: "fs_edit".into(),
        effect: Some(Effect::Change),
        targets: vec![touch.path.clone()],
        touches: vec![touch],
        ..Facts::default()
    }
}

fn permit(policy: &Policy) -> Permit {
    match decide(policy, &SessionFacts::default(), &edit()).decision {
        Decision::Grant(permit) => permit,
        other => panic!("{other:?}"),
    }
}

fn parts(c: &mut Criterion) {
    let (policy, facts) = (Policy::compile(&[]).unwrap(), edit());
    let args = serde_json::json!({ "path": "src/lib.rs", "content": "fn main() {}\n".repeat(315) }).to_string();
    c.bench_function("canonical JSON, 4 KiB", |b| b.iter(|| serde_json::from_str::<Json>(black_box(&args)).unwrap()));
    c.bench_function("gate, default policy", |b| {
        b.iter(|| decide(&policy, &SessionFacts::default(), black_box(&facts)))
    });

    let rules =
        (0..1000).map(|n| format!("[[path]]\nname = 'r{n}'\nclass = 'R3'\nmatch = ['team{n}/secrets', '*.ext{n}']\n"));
    let mandates = (0..1000).map(|n| format!("[[mandate]]\ntool = 'mail_send'\ntargets = ['*@team{n}.example.com']\n"));
    let large = Policy::compile(&[Source { name: "large".into(), text: rules.chain(mandates).collect() }]).unwrap();
    let mut mail = Facts { tool: "mail_send".into(), effect: Some(Effect::Outward), ..Facts::default() };
    mail.set_outward(Outward {
        destinations: vec![Destination::email("ann@team700.example.com")],
        ..Outward::default()
    });
    for (what, facts) in [("an edit", &facts), ("a mail", &mail)] {
        let name = format!("gate, 1,000 rules and 1,000 mandates, {what}");
        c.bench_function(&name, |b| b.iter(|| decide(&large, &SessionFacts::default(), black_box(facts))));
    }

    let authority = Authority::new(&[7; 32]).unwrap();
    let mint = |permit| authority.mint(permit, ProposalId(1), Duration::from_secs(3600)).unwrap();
    c.bench_function("mint", |b| b.iter_batched(|| permit(&policy), mint, BatchSize::SmallInput));
    let grant = mint(permit(&policy));
    c.bench_function("verify", |b| b.iter(|| authority.read(black_box(&grant.token), Timestamp::now()).unwrap()));

    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&Home::at(folder.path())).unwrap();
    c.bench_function("commit one record", |b| {
        b.iter(|| {
            ledger.write().event(None, "bench", "");
            ledger.commit().unwrap();
        });
    });
}

criterion_group! { name = benches; config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2)); targets = parts }
criterion_main!(benches);
