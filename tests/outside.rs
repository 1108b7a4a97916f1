//! Outside executors.

use crate::support::*;

const POLICY: &str = include_str!("../examples/outside/policy.toml");

fn executor(world: &World, name: &str) -> Caller {
    world.caller(world.cli(&["executor", "add", name]).ok().trim())
}

fn redemption(answer: &Value, args: &Value) -> Value {
    json!({ "grant": answer["grant"], "tool": "refund", "args": args })
}

#[test]
fn the_python_example_refunds_until_its_budget_is_spent() {
    let world = World::with_policy(POLICY);
    write(&world.at("refund.py"), include_str!("../examples/outside/refund.py"));
    let key = executor(&world, "shop").key;
    let refund = |amount| {
        Ran::from(
            world
                .program("python3")
                .env("SHOP_KEY", &key)
                .args(["../refund.py", "ann@example.com", amount])
                .output()
                .unwrap(),
        )
    };
    for amount in ["33.3", "33.3", "33.4"] {
        assert!(refund(amount).ok().starts_with("refunded"));
    }
    refund("0.01").fails_with("budget `refunds`");
    refund("-50").fails_with("not negative");
}

#[test]
fn a_grant_is_redeemed_once_by_its_own_executor_for_its_own_call() {
    let world = World::with_policy(POLICY);
    let (agent, shop, other) = (world.agent(), executor(&world, "shop"), executor(&world, "other"));
    let args = json!({ "customer": "ann@example.com", "amount": 1 });
    let granted = agent.call("refund", args.clone());
    agent.execute(&granted["grant"], "refund", &args).problem(403, "forbidden");
    for caller in [&other, &agent] {
        caller.post("/v1/redemptions", redemption(&granted, &args)).problem(403, "forbidden");
    }
    shop.post("/v1/redemptions", redemption(&granted, &json!({ "customer": "ann@example.com", "amount": 2 })))
        .problem(403, "grant_mismatch");
    shop.post("/v1/redemptions", redemption(&granted, &args)).ok();
    shop.post("/v1/redemptions", redemption(&granted, &args)).problem(403, "grant_spent");
    let (outcome, report) =
        (format!("/v1/redemptions/{}/outcome", text(&granted["id"])), json!({ "status": "succeeded", "result": 7 }));
    other.post(&outcome, report.clone()).problem(409, "not_pending");
    assert_eq!(shop.post(&outcome, report.clone()).ok()["receipt"]["status"], "succeeded");
    shop.post(&outcome, report).problem(409, "not_pending");

    for args in [
        json!({ "customer": "ann@example.com", "amount": 1, "cc": "x@other.test" }),
        json!({ "customer": "a@example.com,x@other.test", "amount": 1 }),
    ] {
        expect(&agent.call("refund", args), "denied");
    }
    world.cli(&["executor", "remove", "shop"]).ok();
    shop.get("/v1/tools").problem(401, "unauthenticated");
}

#[test]
fn a_redemption_raises_the_label_and_with_no_outcome_is_unknown() {
    let world =
        World::with_policy(&(POLICY.replace("\"internal\"", "'confidential'") + "[limits]\noutcome_seconds = 1"));
    let (agent, args) = (world.agent(), json!({ "customer": "ann@example.com", "amount": 1 }));
    let granted = agent.propose("refund", &args);
    executor(&world, "shop").post("/v1/redemptions", redemption(&granted, &args)).ok();
    expect(&agent.propose("refund", &args), "pending R3");
    assert_eq!(agent.poll(&granted, 30)["status"], "unknown");
}

#[test]
#[ignore = "needs biscuit-python, which .ci/run installs"]
fn another_biscuit_library_reads_a_grant() {
    let world = World::with_policy(POLICY);
    let agent = world.agent();
    let granted = agent.propose("refund", &json!({ "customer": "ann@example.com", "amount": 1 }));
    let script = r#"
import sys, biscuit_auth as b
token = b.Biscuit.from_base64(sys.argv[1], b.PublicKey("ed25519/" + sys.argv[2]))
rules = b.AuthorizerBuilder('allow if tool("refund"), target({target}), class("R2");', {"target": sys.argv[3]})
rules.set_time()
limits = rules.limits()
limits.max_time = __import__("datetime").timedelta(seconds=10)
rules.set_limits(limits)
rules.build(token).authorize()"#;
    let key = agent.get("/v1/keys").ok()["grant"].take();
    let verify = |target| {
        Ran::from(
            world
                .program(installed("python/bin/python"))
                .args(["-c", script, text(&granted["grant"]), text(&key), target])
                .output()
                .unwrap(),
        )
    };
    verify("ann@example.com").ok();
    verify("bob@example.com").fails_with("authorization failed");
}
