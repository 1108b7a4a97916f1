//! The operator's own policy.

use grantgate::policy::{Policy, Source};

use crate::support::*;

#[test]
fn a_policy_extends_the_default_and_stays_until_another_is_activated() {
    let policy = "\u{feff}# café\r\n[[path]]\r\nname = 'payroll'\r\nclass = 'R4'\r\nmatch = ['Löhne/']\r\n\r\n[tool.fs_delete]\r\nclass = 'R2'\r\n[tool.fs_move]\r\ndeny = true\r\n";
    let mut world = World::with_policy(policy);
    world.set_policy("");
    world.stop();
    world.start_with(&[]);
    let agent = world.agent();
    expect(&agent.call("fs_read", json!({ "path": "hr/LÖHNE/2027.csv" })), "denied R4");
    expect(&agent.call("fs_write", json!({ "path": ".envrc", "content": "" })), "pending R3");
    expect(&agent.call("fs_move", json!({ "from": "README.md", "to": "b" })), "denied R1");
    assert!(!agent.get("/v1/tools").text.contains("fs_move"));
    let asked = agent.call("fs_delete", json!({ "path": "README.md" }));
    expect(&asked, "pending R2");
    world.cli(&["approve", text(&asked["id"])]).ok();
    agent.done("fs_delete", json!({ "path": "README.md" }));
}

#[test]
fn a_mistake_is_named_with_its_line_and_column() {
    let rule = |rest: &str| format!("[[path]]\nname = 'x'\n{rest}");
    for (text, expected) in [
        ("\n[limit]".into(), "2:2: unknown field `limit`"),
        ("[limits]\nsesions = 1".into(), "2:1: unknown variant `sesions`"),
        ("[limits]\nsessions = 0".into(), "2:12: this limit is out of range"),
        ("[tool.fs_raed]\ndeny = true".into(), "1:7: this rule can never match"),
        ("fixtures = ['**/.env']".into(), "1:13: `**/.env` could cover a real credential"),
        (rule("class = 'R5'\nmatch = ['a']"), "3:9: unknown variant `R5`"),
        (rule("class = 'R1'\non = 'write'\nmatch = ['a']"), "3:9: this rule can never take effect"),
        (rule("class = 'R3'\nmatch = []"), "4:9: this rule can never match"),
        (rule("class = 'R3'\nmatch = ['é', '../a']"), "4:15: `../a` can never match"),
        (rule("class = 'R3'\nmatch = ['a[']"), "4:10: `a[` can never match"),
        (rule("class = 'R3'\nmatch = ['a']\nexcept = ['a/**']"), "5:11: this exception"),
        ("[[path]]\nname = 'git-metadata'\nclass = 'R2'\nmatch = ['a']".into(), "2:8: `git-metadata` is built in"),
    ] {
        let errors = Policy::compile(&[Source { name: "mine.toml".into(), text }]).unwrap_err().to_string();
        assert!(errors.starts_with(&format!("mine.toml:{expected}")), "{errors}");
    }
}

#[test]
fn the_broker_does_not_start_without_a_valid_policy() {
    let world = World::stopped();
    world.set_policy("oops = 1");
    world.cli(&["serve", "--listen", "127.0.0.1:0", "--policy", "../policy"]).fails_with("policy.toml:1:1");
    world
        .cli(&["serve", "--listen", "127.0.0.1:0", "--policy", "../absent"])
        .fails_with("cannot read the policy folder");
    assert!(!world.home("").exists());
}
