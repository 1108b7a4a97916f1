//! Each rule of the gate, with no broker around it.

use std::sync::LazyLock;

use grantgate::call::Class::{R0, R1, R2, R3, R4};
use grantgate::call::Secrecy::{Confidential, Internal, Public, Restricted};
use grantgate::call::Trust::{Trusted, Untrusted};
use grantgate::call::{
    Access, Code, Destination, Effect, Facts, Fault, Label, MandateId, Objection, Outward, Place, RequestKind, Touch,
};
use grantgate::gate::{self, Charges, Decision, Permit, Provenance, Remedy, SessionFacts, Testing, Verdict};
use grantgate::policy::{Policy, Source, UNIT};

const RULES: &str = "
me = ['me@x.test']
limits.deleted_files = 2
contact = [{ match = ['known@x.test'] }, { match = ['cleared@x.test'], cleared = 'confidential' }]
mandate = [{ tool = 'mail_send', targets = ['standing@x.test'] }]
target = [{ name = 'vault', class = 'R3', match = ['vault.test'] }]
path = [
    { name = 'people', label = 'restricted', match = ['people'] },
    { name = 'shared', class = 'R2', match = ['shared'] },
    { name = 'noted', class = 'R1', match = ['noted'] },
]
budget.mails = { sum = 'calls', limit = 3, tools = ['mail_send'] }
role.careful = { tools = ['*'], green = true }
[tool]
mail_send.grant_named = true
git_merge.deny = true
git_switch.class = 'R2'
git_fetch = { requires = ['tests_passed', 'reviewed'], excludes = ['frozen'] }
review = { executor = 'desk', class = 'R1', records = ['reviewed', 'frozen'], schema = '{}' }
lookup = { executor = 'desk', class = 'R0', result.trusted = ['id'], schema = '{}' }
post = { executor = 'desk', grant_private = true, schema = '{}' }
file = { executor = 'safe', grant_private = true, result.class = 'confidential', schema = '{}' }
pin = { executor = 'board', grant_private = true, result.class = 'public', schema = '{}' }
[sanitizer]
anonymous = { builtin = 'emails', on = 'result', tools = ['fs_read'], paths = ['people/*.csv'], from = 'restricted', to = 'internal' }
brief = { builtin = 'emails', on = 'arguments', tools = ['mail_send'], from = 'confidential', to = 'internal' }
masked = { builtin = 'emails', on = 'result', tools = ['lookup'], from = 'restricted', to = 'internal' }
";

fn compiled(text: &str) -> Policy {
    Policy::compile(&[Source { name: "rules".into(), text: text.into() }]).unwrap()
}

pub static POLICY: LazyLock<Policy> = LazyLock::new(|| compiled(RULES));

pub fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

pub fn fresh() -> SessionFacts {
    SessionFacts::default()
}

fn session(label: Label, tie: Provenance) -> SessionFacts {
    SessionFacts { label, provenance: vec![tie], ..fresh() }
}

fn tainted(tie: Provenance) -> SessionFacts {
    session(Label::of(Untrusted, Internal), tie)
}

fn secretive(tie: Provenance) -> SessionFacts {
    session(Label::of(Untrusted, Confidential), tie)
}

fn untied() -> Provenance {
    Provenance::default()
}

fn named() -> Provenance {
    Provenance { named: true, ..untied() }
}

fn covered() -> Provenance {
    Provenance { mandate: Some(MandateId(7)), ..untied() }
}

fn touch(access: Access, path: &str) -> Touch {
    Touch { path: path.into(), access, ..Touch::default() }
}

fn call(tool: &str, effect: Effect) -> Facts {
    Facts { tool: tool.into(), effect: Some(effect), ..Facts::default() }
}

fn read(path: &str) -> Facts {
    Facts { touches: vec![touch(Access::Read, path)], ..call("fs_read", Effect::Read) }
}

pub fn write(path: &str) -> Facts {
    Facts { touches: vec![touch(Access::Write, path)], ..call("fs_write", Effect::Change) }
}

fn send(tool: &str, to: Destination, change: impl FnOnce(&mut Outward)) -> Facts {
    let outward = with(Outward { destinations: vec![to], ..Outward::default() }, change);
    with(call(tool, Effect::Outward), |facts| facts.set_outward(outward))
}

fn mail(to: &str) -> Facts {
    send("mail_send", Destination::email(to), |_| ())
}

fn fetch(host: &str, request_kind: RequestKind) -> Facts {
    send("http_fetch", Destination::host(host), |outward| outward.request_kind = request_kind)
}

fn through(sanitizer: &str, facts: Facts) -> Facts {
    Facts { sanitizer: Some(sanitizer.into()), ..facts }
}

fn sanitize(name: &str) -> Remedy {
    Remedy::Sanitize { sanitizer: name.into() }
}

/// The decision, the class, and each rule in the order in which it is told.
fn gist(verdict: &Verdict) -> String {
    let decision = match verdict.decision {
        Decision::Grant(_) => "grant",
        Decision::Ask => "ask",
        Decision::Deny => "deny",
    };
    let words = [decision.into()].into_iter().chain(verdict.class.map(|class| class.to_string()));
    words.chain(verdict.reasons.iter().map(|reason| reason.rule.clone())).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn judged(session_facts: &SessionFacts, facts: &Facts, expected: &str) -> Verdict {
    let verdict = gate::decide(&POLICY, session_facts, facts);
    assert_eq!(gist(&verdict), expected, "{verdict:?}");
    verdict
}

#[track_caller]
pub fn permit(session_facts: &SessionFacts, facts: &Facts) -> Permit {
    match gate::decide(&POLICY, session_facts, facts) {
        Verdict { decision: Decision::Grant(permit), .. } => permit,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn charges(session_facts: &SessionFacts, facts: &Facts) -> Charges {
    permit(session_facts, facts).charges().clone()
}

#[test]
fn a_tool_starts_from_the_class_of_its_effect_and_its_rule() {
    judged(&fresh(), &read("a"), "grant R0 read");
    judged(&fresh(), &write("a"), "grant R1 local-change");
    judged(&fresh(), &call("command_run", Effect::Command), "grant R1 sandboxed");
    judged(&fresh(), &call("review", Effect::Private), "grant R1 private-change tool-class");
    judged(&fresh(), &call("git_push", Effect::Outward), "ask R2");
    judged(&fresh(), &call("git_switch", Effect::Change), "ask R2 tool-class");
    assert_eq!(
        judged(&fresh(), &call("git_merge", Effect::Change), "deny R1 tool-denied").remedies,
        [Remedy::AskPerson]
    );
    assert_eq!(judged(&fresh(), &Facts::default(), "deny undeclared-tool").remedies, [Remedy::ListTools]);
    let objections = vec![Objection { rule: "forced".into(), class: R3, message: "why".into() }];
    judged(&fresh(), &Facts { objections, ..write("a") }, "ask R3 forced");
}

#[test]
fn nobody_is_asked_about_a_call_that_is_sure_to_fail() {
    for (code, facts, expected, remedy) in [
        (Code::InvalidArguments, read("a"), "deny invalid_arguments", Some(Remedy::FixCall)),
        (Code::InvalidWorkspace, read("a"), "deny invalid_workspace", Some(Remedy::FixCall)),
        (Code::SandboxUnavailable, read("a"), "deny R0 sandbox_unavailable", Some(Remedy::AskPerson)),
        (Code::ServerSuspended, read("a"), "deny R0 server_suspended", Some(Remedy::AskPerson)),
        (Code::MailFailed, write("AGENTS.md"), "deny R3 mail_failed agent-instructions", Some(Remedy::AskPerson)),
        (Code::NoMatch, write("AGENTS.md"), "deny R3 no_match agent-instructions", Some(Remedy::FixCall)),
        (Code::NoMatch, write("a"), "grant R1 local-change", None),
    ] {
        let facts = Facts { fault: Some(Fault::new(code, "why")), ..facts };
        assert_eq!(judged(&fresh(), &facts, expected).remedies, Vec::from_iter(remedy));
    }
}

#[test]
fn a_worktree_only_policy_refuses_an_agents_changes_elsewhere() {
    let policy = compiled("worktree_only = true");
    let under = |session_facts, facts| gist(&gate::decide(&policy, &session_facts, &facts));
    assert_eq!(under(fresh(), write("a")), "deny R1 worktree-only");
    assert_eq!(under(fresh(), read("a")), "grant R0 read");
    assert_eq!(under(SessionFacts { in_worktree: true, ..fresh() }, write("a")), "grant R1 local-change");
    assert_eq!(under(SessionFacts { by_operator: true, ..fresh() }, write("a")), "grant R1 local-change");
}

#[test]
fn what_is_wide_or_cannot_be_undone_needs_a_review() {
    let many = |access, count| Facts { touches: vec![touch(access, "a"); count], ..write("a") };
    judged(&fresh(), &many(Access::Delete, 2), "grant R1 local-change");
    judged(&fresh(), &many(Access::Write, 3), "grant R1 local-change");
    judged(&fresh(), &many(Access::Delete, 3), "ask R3 wide-delete");
    judged(&fresh(), &Facts { irreversible: Some("why".into()), ..write("a") }, "ask R3 irreversible");
}

#[test]
fn an_approval_or_the_operator_settles_a_class_but_never_r4_or_a_refusal() {
    let approved = |class| SessionFacts { approved: Some(class), ..fresh() };
    assert_eq!(
        judged(&approved(R2), &write("AGENTS.md"), "ask R3 agent-instructions").remedies,
        [Remedy::AwaitApproval]
    );
    for session_facts in [approved(R3), approved(R4), SessionFacts { by_operator: true, ..fresh() }] {
        judged(&session_facts, &write("AGENTS.md"), "grant R3 agent-instructions local-change");
        judged(&session_facts, &read(".env"), "deny R4 credential-file");
        judged(&session_facts, &call("git_merge", Effect::Change), "deny R1 tool-denied");
    }
    assert_eq!(judged(&approved(R2), &mail("a@x.test"), "grant R2 trusted-session").remedies, []);
}

#[test]
fn a_path_is_judged_by_its_place_its_names_and_its_contents() {
    let reading = |path, change: fn(&mut Touch)| with(read(path), |facts| change(&mut facts.touches[0]));
    judged(&fresh(), &read("AGENTS.md"), "grant R0 read");
    judged(&fresh(), &read("a.pem"), "grant R0 read");
    judged(&fresh(), &reading("a.pem", |touch| touch.holds_secret = true), "deny R4 file-with-a-key");
    judged(&fresh(), &reading("a", |touch| touch.place = Place::Broker), "deny R4 broker");
    let outside = |path| reading(path, |touch| touch.place = Place::Outside);
    assert_eq!(judged(&fresh(), &outside("/a"), "deny outside-workspace").remedies, [Remedy::StayInWorkspace]);
    let both = judged(&fresh(), &outside("/a/.env"), "deny R4 credential-file outside-workspace");
    assert_eq!(both.remedies, [Remedy::AskPerson]);
    let aliased =
        judged(&fresh(), &reading("a", |touch| touch.aliases = vec![".env".into()]), "deny R4 credential-file");
    assert_eq!(aliased.reasons[0].message, "a (also reached as .env) is protected: it is a credential");
    assert_eq!(gate::class_of(&POLICY, &touch(Access::Read, "a")), Some(R0));
    assert_eq!(gate::class_of(&POLICY, &touch(Access::Read, "noted")), Some(R1));
    assert_eq!(gate::class_of(&POLICY, &outside("/a").touches[0]), None);
    assert_eq!(gate::objection(&POLICY, &touch(Access::Write, "a")), None);
    let gravest = gate::objection(&POLICY, &touch(Access::Write, "shared/.env")).unwrap();
    assert_eq!(gravest.message, "shared/.env is protected: it is a credential");
}

#[test]
fn a_link_may_neither_lead_to_a_protected_path_nor_redirect_one() {
    let link = |path, end| with(write(path), |facts| facts.touches[0].link = Some(Box::new(end)));
    let to = |path| touch(Access::Write, path);
    judged(&fresh(), &link("a", to("b")), "grant R1 local-change");
    judged(&fresh(), &link("a", to("noted")), "grant R1 local-change");
    judged(&fresh(), &link("a", to("shared")), "ask R3 link");
    judged(&fresh(), &link("a", Touch { place: Place::Outside, ..to("/b") }), "ask R3 link");
    judged(&fresh(), &write(".circleci"), "ask R3 ci-workflow");
    judged(&fresh(), &write(".gitea"), "grant R1 local-change");
    judged(&fresh(), &link(".gitea", to("b")), "ask R3 ci-workflow");
}

#[test]
fn a_tagged_destination_is_raised_even_under_a_mandate() {
    judged(&tainted(covered()), &fetch("db.prod.test", RequestKind::Send), "ask R3 production mandate");
    judged(&tainted(covered()), &fetch("db.prod.test", RequestKind::Get), "grant R2 mandate");
    judged(&tainted(covered()), &fetch("vault.test", RequestKind::Get), "ask R3 vault mandate");
}

#[test]
fn reasons_come_gravest_first_once_each_and_at_most_eight_to_a_rule() {
    let writing = |paths: Vec<String>| Facts {
        touches: paths.iter().map(|path| touch(Access::Write, path)).collect(),
        ..write("a")
    };
    let mixed = writing(["noted", "shared", "AGENTS.md", "people/a", ".env", ".env"].map(String::from).into());
    judged(&fresh(), &mixed, "deny R4 credential-file restricted agent-instructions shared");
    let many = writing((0..20).map(|n| format!(".ci/{n}")).chain(["shared".into()]).collect());
    judged(&fresh(), &many, &format!("ask R3 {}shared", "ci-workflow ".repeat(8)));
}

#[test]
fn a_role_bounds_tools_and_paths_for_all_but_the_operator() {
    let role = |name: &str| SessionFacts { roles: vec!["orchestrator".into(), name.into()], ..fresh() };
    judged(&role("reviewer"), &read("a"), "grant R0 read");
    judged(&role("lost"), &read("a"), "deny R0 role");
    assert_eq!(judged(&role("reviewer"), &write("a"), "deny R1 role").remedies, [Remedy::ListTools]);
    assert_eq!(judged(&role("documenter"), &write("a"), "deny R1 role").remedies, [Remedy::AskPerson]);
    judged(&role("documenter"), &write("a.md"), "grant R1 local-change");
    judged(&SessionFacts { by_operator: true, ..role("reviewer") }, &write("a"), "grant R1 local-change");
    judged(&SessionFacts { by_broker: true, ..role("reviewer") }, &write("a"), "grant R1 local-change");
    judged(&SessionFacts { by_broker: true, ..role("documenter") }, &write("a"), "deny R1 role");
}

#[test]
fn a_green_role_tests_before_its_first_change_and_before_its_changes_go_further() {
    for testing in [Testing::Untested, Testing::Changed, Testing::Green] {
        let session_facts = SessionFacts { roles: vec!["careful".into()], testing, ..fresh() };
        let waits = |facts| gate::decide(&POLICY, &session_facts, &facts).remedies == [Remedy::RunTests];
        assert!(!waits(read("a")));
        assert_eq!(waits(write("a")), testing == Testing::Untested);
        for tool in ["git_commit", "git_push", "git_promote"] {
            assert_eq!(waits(call(tool, Effect::Change)), testing != Testing::Green);
        }
    }
}

#[test]
fn an_isolated_child_only_reads_and_fetches() {
    let child = SessionFacts { is_isolated: true, ..tainted(covered()) };
    judged(&child, &read("a"), "grant R0 read");
    judged(&child, &write("a"), "deny R1 isolated");
    judged(&child, &Facts::default(), "deny undeclared-tool");
    for request_kind in [RequestKind::Get, RequestKind::ShortGet] {
        judged(&child, &fetch("x.test", request_kind), "grant R2 mandate");
        judged(
            &child,
            &Facts { effect: Some(Effect::Command), ..fetch("x.test", request_kind) },
            "deny R2 isolated mandate",
        );
    }
    for request_kind in [RequestKind::Send, RequestKind::Download] {
        judged(&child, &fetch("x.test", request_kind), "deny R2 isolated mandate");
    }
}

#[test]
fn a_hold_leaves_only_reading_and_the_operator() {
    let held = SessionFacts { hold: Some("why".into()), ..fresh() };
    judged(&held, &read("a"), "grant R0 read");
    assert_eq!(judged(&held, &write("a"), "deny R1 hold").remedies, [Remedy::AwaitResume]);
    assert_eq!(judged(&held, &mail("a@x.test"), "deny R2 hold trusted-session").remedies, [Remedy::AwaitResume]);
    judged(&SessionFacts { by_operator: true, ..held }, &write("a"), "grant R1 local-change");
}

#[test]
fn a_budget_can_be_used_to_its_last_unit() {
    let after = |spent| SessionFacts { spent: [("mails".into(), spent)].into(), ..fresh() };
    let letter = mail("standing@x.test");
    assert!(charges(&after(2 * UNIT), &letter).budgets.contains(&("mails".into(), UNIT)));
    assert_eq!(charges(&after(3 * UNIT), &read("a")).budgets, []);
    judged(&after(2 * UNIT + 1), &letter, "ask R3 budget mandate");
    judged(&after(u64::MAX), &letter, "ask R3 budget mandate");
    let verdict = judged(&after(5 * UNIT / 2), &letter, "ask R3 budget mandate");
    assert!(verdict.reasons[0].message.ends_with("`mails`: 2.5 of 3 is used"));
}

#[test]
fn a_tool_waits_for_the_effects_that_it_requires_and_stops_at_those_it_excludes() {
    let after =
        |effects: &[&str]| SessionFacts { effects: effects.iter().map(|&name| name.into()).collect(), ..fresh() };
    let facts = call("git_fetch", Effect::Change);
    let early = judged(&fresh(), &facts, "deny R1 required-effect required-effect");
    assert_eq!(early.remedies, [Remedy::RunTests, Remedy::CauseEffect { effect: "reviewed".into() }]);
    judged(&after(&["tests_passed", "reviewed"]), &facts, "grant R1 local-change");
    judged(&after(&["tests_passed", "reviewed", "frozen"]), &facts, "deny R1 excluded-effect");
}

#[test]
fn a_session_takes_the_label_of_all_that_a_call_handles() {
    let secret = || Label::of(Trusted, Confidential);
    let marked = with(read("a"), |facts| facts.touches[0].mark = secret());
    let (carried, given) = (Facts { carries: secret(), ..read("a") }, Facts { gives: secret(), ..read("a") });
    assert_eq!(charges(&fresh(), &given).gives, secret());
    for facts in [read("confidential/a"), write("confidential/a"), marked, carried, given] {
        assert_eq!(charges(&fresh(), &facts).label, secret());
    }
    assert_eq!(charges(&SessionFacts { sources: secret(), ..fresh() }, &read("a")).label, secret());
    let deleted = Facts { touches: vec![touch(Access::Delete, "confidential/a")], ..write("a") };
    assert_eq!(charges(&fresh(), &deleted).label, secret());
    assert_eq!(charges(&SessionFacts { by_operator: true, ..fresh() }, &write("people/a")).label.class, Public);
}

#[test]
fn restricted_data_comes_in_only_through_a_sanitizer_that_is_fit_for_it() {
    let table = || read("people/a.csv");
    assert_eq!(judged(&fresh(), &table(), "deny R0 restricted").remedies, [sanitize("anonymous")]);
    assert_eq!(charges(&fresh(), &through("anonymous", table())).label.class, Internal);
    assert_eq!(judged(&fresh(), &read("people/a.txt"), "deny R0 restricted").remedies, [Remedy::AskPerson]);
    judged(&fresh(), &through("anonymous", read("people/a.txt")), "deny sanitizer restricted");
    assert_eq!(judged(&fresh(), &through("brief", read("a")), "deny sanitizer").remedies, [Remedy::FixCall]);
    let restricted = || Label::of(Untrusted, Restricted);
    let marked = with(table(), |facts| facts.touches[0].mark = restricted());
    assert_eq!(judged(&fresh(), &marked, "deny R0 restricted").remedies, [Remedy::AskPerson]);
    judged(&fresh(), &through("anonymous", marked), "deny R0 restricted");
    judged(&fresh(), &Facts { carries: restricted(), ..read("a") }, "deny R0 restricted");
    let lookup = Facts { gives: restricted(), ..call("lookup", Effect::Read) };
    assert_eq!(judged(&fresh(), &lookup, "deny R0 restricted").remedies, [sanitize("masked")]);
    assert_eq!(charges(&fresh(), &through("masked", lookup)).gives, Label::of(Untrusted, Internal));
}

#[test]
fn a_contract_may_keep_a_session_trusted_unless_its_result_is_sanitized() {
    let lookup = Facts { gives: Label::of(Untrusted, Internal), ..call("lookup", Effect::Read) };
    assert_eq!(charges(&fresh(), &lookup).label.trust, Trusted);
    assert_eq!(charges(&fresh(), &through("masked", lookup)).label.trust, Untrusted);
}

#[test]
fn a_service_is_told_nothing_confidential_unless_it_holds_such_data() {
    judged(&tainted(untied()), &call("lookup", Effect::Read), "grant R0 read tool-class");
    judged(&secretive(untied()), &call("lookup", Effect::Read), "ask R3 confidential");
    judged(&secretive(untied()), &call("file", Effect::Read), "grant R0 read");
    judged(&secretive(untied()), &read("a"), "grant R0 read");
}

#[test]
fn confidential_data_goes_unasked_only_to_its_readers_or_through_a_sanitizer() {
    let stranger = judged(&secretive(untied()), &mail("a@x.test"), "deny R3 confidential-to-stranger confidential");
    assert_eq!(stranger.remedies, [sanitize("brief")]);
    judged(&session(Label::of(Trusted, Confidential), untied()), &mail("a@x.test"), "ask R3 confidential");
    for (tie, to) in
        [(named(), "a@x.test"), (covered(), "a@x.test"), (untied(), "standing@x.test"), (untied(), "known@x.test")]
    {
        let verdict = judged(&secretive(tie), &mail(to), "ask R3 confidential");
        assert_eq!(verdict.remedies, [Remedy::AwaitApproval, sanitize("brief")]);
    }
    judged(&secretive(covered()), &mail("cleared@x.test"), "grant R2 mandate");
    let brief = through("brief", mail("standing@x.test"));
    assert_eq!(charges(&secretive(untied()), &brief).label.class, Confidential);
    let attached = Facts { touches: read("confidential/a").touches, ..brief };
    assert_eq!(judged(&fresh(), &attached, "ask R3 confidential").remedies, [Remedy::AwaitApproval]);
}

#[test]
fn a_credential_is_never_sent_and_only_taking_it_out_is_offered() {
    let leak = send("mail_send", Destination::email("a@x.test"), |outward| outward.credential = Some("a key".into()));
    assert_eq!(judged(&tainted(covered()), &leak, "deny R4 credential").remedies, [Remedy::AskPerson]);
    let leak = Facts { cleared_by: vec!["secrets".into()], ..leak };
    let held = SessionFacts { hold: Some("why".into()), ..fresh() };
    assert_eq!(judged(&held, &leak, "deny R4 credential hold").remedies, [sanitize("secrets")]);
    let attached = Facts { touches: read(".env").touches, ..leak };
    assert_eq!(judged(&fresh(), &attached, "deny R4 credential-file credential").remedies, [Remedy::AskPerson]);
}

#[test]
fn a_destination_without_a_mandate_is_classed_by_who_chose_it() {
    let wanted = Remedy::AskForMandate { tool: "mail_send".into(), targets: vec!["a@x.test".into()] };
    assert_eq!(judged(&fresh(), &mail("a@x.test"), "ask R2 trusted-session").remedies, [Remedy::AwaitApproval, wanted]);
    assert_eq!(judged(&tainted(untied()), &mail("a@x.test"), "ask R3 stranger").remedies, [Remedy::AwaitApproval]);
    judged(&tainted(named()), &mail("a@x.test"), "ask R2 named");
    judged(&tainted(Provenance { approved: true, ..untied() }), &mail("a@x.test"), "ask R2 known");
    judged(&tainted(untied()), &mail("known@x.test"), "ask R2 known");
    judged(&tainted(untied()), &send("git_push", Destination::remote("origin", vec![]), |_| ()), "ask R2 known");
    judged(&tainted(untied()), &fetch("x.test", RequestKind::ShortGet), "ask R2 get");
    judged(&tainted(untied()), &fetch("x.test", RequestKind::Download), "ask R2 get");
    judged(&tainted(untied()), &fetch("x.test", RequestKind::Get), "ask R3 stranger");
    let typed = Provenance { typed: true, ..untied() };
    let plain = send("http_fetch", Destination::host("x.test"), |outward| outward.plain = true);
    judged(&secretive(typed.clone()), &plain, "grant R2 typed-url");
    judged(&tainted(untied()), &plain, "ask R3 stranger");
    judged(&tainted(typed), &fetch("x.test", RequestKind::Get), "ask R3 stranger");
}

#[test]
fn a_mandate_must_cover_every_aim_and_covers_no_attachment() {
    assert_eq!(charges(&tainted(covered()), &mail("a@x.test")).mandates, [MandateId(7)].into());
    assert_eq!(charges(&tainted(covered()), &mail("standing@x.test")).mandates, [].into());
    let second = |outward: &mut Outward| outward.destinations.push(Destination::email("b@x.test"));
    judged(&tainted(covered()), &send("mail_send", Destination::email("a@x.test"), second), "ask R3 stranger mandate");
    let attaching = |path| Facts { touches: read(path).touches, ..mail("a@x.test") };
    judged(&tainted(covered()), &attaching("noted"), "grant R2 mandate noted");
    let verdict = judged(&tainted(covered()), &attaching("shared"), "ask R2 shared mandate");
    assert_eq!(verdict.remedies, [Remedy::AwaitApproval]);
    let local = |path: &str| Facts { targets: vec![path.into()], ..write(path) };
    judged(&tainted(covered()), &local("shared"), "grant R2 shared mandate local-change");
    judged(&tainted(untied()), &local("shared"), "ask R2 shared");
    judged(&tainted(covered()), &local("a"), "grant R1 local-change");
    judged(&tainted(covered()), &local("AGENTS.md"), "ask R3 agent-instructions");
}

#[test]
fn a_named_reader_is_granted_where_the_policy_says_so_and_never_with_a_link() {
    let reader = |tie| session(Label::of(Untrusted, Confidential).read_by(["a@x.test".into()]), tie);
    judged(&reader(named()), &mail("a@x.test"), "grant R2 named-reader");
    judged(&reader(untied()), &mail("me@x.test"), "grant R2 named-reader");
    judged(&reader(untied()), &mail("a@x.test"), "ask R3 stranger");
    let linked = |to| send("mail_send", Destination::email(to), |outward| outward.has_link = true);
    judged(&reader(named()), &linked("a@x.test"), "ask R2 named");
    judged(&reader(untied()), &linked("me@x.test"), "ask R2 known");
    judged(&reader(named()), &send("file", Destination::email("a@x.test"), |_| ()), "ask R2 named");
}

#[test]
fn an_object_is_judged_by_its_audience_and_by_the_service_that_keeps_it() {
    let seen_by =
        |readers: &[&str]| Provenance { audience: Some(readers.iter().map(|&name| name.into()).collect()), ..untied() };
    let note = |tool| send(tool, Destination::new("note", "7"), |_| ());
    judged(&tainted(seen_by(&[])), &note("post"), "grant R2 private-object");
    judged(&tainted(seen_by(&[])), &note("pin"), "grant R2 private-object");
    let linked = send("post", Destination::new("note", "7"), |outward| outward.has_link = true);
    judged(&tainted(seen_by(&[])), &linked, "ask R2 known");
    judged(&tainted(seen_by(&[])), &note("review"), "ask R2 known");
    judged(&tainted(seen_by(&["ann"])), &note("post"), "ask R3 stranger");
    judged(&secretive(seen_by(&[])), &note("post"), "ask R3 confidential");
    judged(&secretive(seen_by(&[])), &note("file"), "grant R2 private-object");
    let shared = |readers| {
        session(
            Label::of(Untrusted, Confidential).read_by(["ann".into()]),
            Provenance { approved: true, ..seen_by(readers) },
        )
    };
    judged(&shared(&["ann"]), &note("file"), "ask R2 known");
    judged(&shared(&["ann", "bob"]), &note("file"), "ask R3 confidential");
}

#[test]
fn advice_names_what_to_use() {
    assert!(sanitize("brief").advice().contains("`brief`"));
    assert!(Remedy::AllowHosts { hosts: vec!["a".into(), "b".into()] }.advice().ends_with("a, b."));
}

#[test]
fn a_standing_is_stored_without_its_defaults_and_read_back_whole() {
    assert_eq!(serde_json::to_string(&fresh()).unwrap(), r#"{"session":"s0"}"#);
    let session_facts = SessionFacts { testing: Testing::Green, ..secretive(covered()) };
    assert_eq!(
        serde_json::from_value::<SessionFacts>(serde_json::to_value(&session_facts).unwrap()).unwrap(),
        session_facts
    );
}
