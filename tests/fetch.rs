//! `http_fetch`, against servers on loopback.

use crate::support::web::{Page, Web};
use crate::support::*;

const TOKEN: &str = "tok-5f2a9c7e41d8b3066";

/// A world that can reach all the servers, with a mandate for the first `covered` of them.
fn world_with(servers: &[&Web], covered: usize, more: &str) -> World {
    let mandate = |web: &&Web| format!("[[mandate]]\ntool = 'http_fetch'\ntargets = ['{}']\n", web.host);
    World::with_policy(&(Web::policy(servers) + &servers[..covered].iter().map(mandate).collect::<String>() + more))
}

pub fn store_token(world: &World, web: &Web) -> &'static str {
    write(&world.at("token"), TOKEN);
    world.cli(&["secret", "set", "token", "--host", &web.host, "--from", world.at("token").to_str().unwrap()]).ok();
    TOKEN
}

fn get(agent: &Caller, url: String) -> Value {
    agent.result("http_fetch", json!({ "url": url }))
}

#[test]
fn a_reply_comes_back_as_readable_text_within_its_limits() {
    let web = Web::https(|request| match request.path.as_str() {
        "/page" => Page::new(200, b"<script>hidden()</script><h1>Caf\xe9</h1><a href='/next'>more</a>")
            .with("content-type", "text/html; charset=ISO-8859-1"),
        "/table" => Page::new(
            200,
            "<TABLE><tr><th>a<th>b<th>c</tr>\n<tr><td title='a > b'>1</td><td></td><td>3</td></tr></table>",
        )
        .with("content-type", "text/html"),
        "/deep" => Page::new(200, "<b>".repeat(50_000)).with("content-type", "text/html"),
        "/image" => Page::new(200, [0x89, 0, 0, 1]).with("content-type", "image/png"),
        "/long" => Page::new(200, "é".repeat(30_000) + "end"),
        "/huge" => Page::new(200, "x".repeat(3 << 20)),
        _ => Page::new(404, "no such page"),
    });
    let world = world_with(&[&web], 1, "[limits]\nfetch_mib = 1");
    let agent = world.agent();
    let page = get(&agent, web.url("/page"));
    let body = text(&page["body"]);
    assert!(body.contains("# Café") && body.contains("/next") && !body.contains("hidden"), "{page}");
    assert_eq!(text(&get(&agent, web.url("/table"))["body"]).trim(), "| a | b | c\n| 1 | | 3");
    assert_eq!(get(&agent, web.url("/deep"))["status"], 200);
    assert!(text(&get(&agent, web.url("/image"))["body"]).contains("4 bytes of binary"));
    let first = get(&agent, web.url("/long"));
    let rest = agent.result("http_fetch", json!({ "url": web.url("/long"), "offset": first["next_offset"] }));
    assert_eq!([text(&first["body"]), text(&rest["body"])].concat(), "é".repeat(30_000) + "end");
    assert!(text(&get(&agent, web.url("/huge"))["notes"][0]).contains("fetch_mib"));
    assert_eq!(get(&agent, web.url("/missing"))["status"], 404);
}

#[test]
fn nothing_is_sent_before_a_person_approves_it() {
    let web = Web::http(|_| Page::new(201, "made"));
    let world = world_with(&[&web], 0, "");
    let agent = world.agent();
    expect(&agent.call("http_fetch", json!({ "url": web.url("/short") })), "pending R2");
    expect(&agent.call("http_fetch", json!({ "url": web.url(&format!("/?{}", "x".repeat(300))) })), "pending R3");
    expect(
        &agent.call("http_fetch", json!({ "url": web.url("/"), "headers": { "a": "x".repeat(300) } })),
        "pending R3",
    );
    let args = json!({ "url": web.url("/items?a=1"), "method": "post", "headers": { "X-Kind": "note" }, "body": "hi" });
    let asked = agent.propose("http_fetch", &args);
    expect(&asked, "pending R3");
    assert!(web.requests().is_empty());
    world.approve(&asked);
    assert_eq!(agent.execute(&agent.poll(&asked, 0)["grant"], "http_fetch", &args).ok()["result"]["body"], "made");
    let [sent] = &web.requests()[..] else { panic!("not one request") };
    assert_eq!([&sent.method, &sent.path, &sent.headers["x-kind"]], ["POST", "/items?a=1", "note"]);
    assert_eq!(sent.body, b"hi");
}

#[test]
fn a_request_that_is_unfit_or_holds_a_credential_reaches_nothing() {
    let (web, unnamed) = (Web::http(|_| Page::new(200, "")), Web::http(|_| Page::new(200, "")));
    let world = world_with(&[&web], 1, &format!("[[mandate]]\ntool = 'http_fetch'\ntargets = ['{}']", unnamed.host));
    world.write(".env", "API_KEY=9d1c7be2a44f4e0c8a13\n");
    let url = web.url("/");
    for args in [
        json!({ "url": unnamed.url("/") }),
        json!({ "url": unnamed.url("/").replace("127.0.0.1", "localhost") }),
        json!({ "url": unnamed.url("/").replace("127.0.0.1", "[::ffff:127.0.0.1]") }),
        json!({ "url": format!("file://{}", world.ws("README.md").display()) }),
        json!({ "url": url.replace("//", "//user@") }),
        json!({ "url": url, "method": "CONNECT" }),
        json!({ "url": url, "headers": { "Host": "other.test" } }),
        json!({ "url": url, "headers": { "X-HTTP-Method-Override": "DELETE" } }),
        json!({ "url": url, "headers": { "a": "b\r\nc: d" } }),
    ] {
        let answer = world.agent().call("http_fetch", args);
        assert!(answer["verdict"] == "denied" || answer["status"] == "failed", "{answer}");
    }
    for args in [
        json!({ "url": web.url("/?k=9d1c7be2a44f4e0c8a13") }),
        json!({ "url": url, "headers": { "k": "9d1c7be2a44f4e0c8a13" } }),
        json!({ "url": url, "method": "POST", "body": private_key() }),
    ] {
        expect(&world.agent().call("http_fetch", args), "denied R4");
    }
    assert!(web.requests().is_empty() && unnamed.requests().is_empty());
}

#[test]
fn a_redirect_to_another_site_is_judged_and_takes_no_secret_along() {
    let (covered, other) = (Web::https(|_| Page::new(200, "arrived")), Web::http(|_| Page::new(200, "")));
    let (to_covered, to_other) = (covered.url("/"), other.url("/x"));
    let web = Web::https(move |request| match request.path.as_str() {
        "/old" => Page::new(301, "").with("location", "/echo"),
        "/loop" => Page::new(302, "").with("location", "/loop"),
        "/covered" => Page::new(307, "").with("location", &to_covered),
        "/other" => Page::new(302, "").with("location", &to_other),
        _ => {
            let sent = &request.headers["authorization"];
            Page::new(200, format!("{sent} {}", sent.replace('-', "&#45;")))
                .with("content-type", "text/html")
                .with("etag", sent)
        }
    });
    let world = world_with(&[&web, &covered, &other], 2, "");
    let (token, agent) = (store_token(&world, &web), world.agent());
    let echoed = get(&agent, web.url("/old"));
    assert!(web.requests()[1].headers["authorization"].contains(token));
    assert!(echoed["url"] == web.url("/echo") && !echoed.to_string().contains(token), "{echoed}");

    let followed = agent.result("http_fetch", json!({ "url": web.url("/covered"), "headers": { "x-mine": "1" } }));
    assert_eq!(followed["body"], "arrived");
    assert!(["authorization", "x-mine"].iter().all(|name| !covered.requests()[0].headers.contains_key(*name)));
    assert_eq!(agent.result("http_fetch", json!({ "url": web.url("/covered"), "method": "POST" }))["status"], 307);
    assert_eq!(covered.requests().len(), 1);

    assert!(text(&get(&agent, web.url("/other"))["notes"][0]).contains(&other.url("/x")));
    assert!(other.requests().is_empty());
    agent.fails("http_fetch", json!({ "url": web.url("/loop") }), "network_failed");
}

#[test]
fn two_sites_that_redirect_to_each_other_come_to_an_end() {
    let back = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let to_first = back.clone();
    let second = Web::http(move |_| Page::new(302, "").with("location", to_first.get().unwrap()));
    let to_second = second.url("/");
    let first = Web::http(move |_| Page::new(302, "").with("location", &to_second));
    back.set(first.url("/")).unwrap();
    let world = world_with(&[&first, &second], 2, "");
    assert_eq!(get(&world.agent(), first.url("/"))["status"], 302);
    assert!(first.requests().len() <= 10);
}

#[test]
fn a_request_is_failed_only_if_it_surely_had_no_effect() {
    let web = Web::http(|request| {
        std::thread::sleep(std::time::Duration::from_secs(if request.path == "/slow" { 4 } else { 0 }));
        Page::new(0, "")
    });
    let untrusted = Web::https(|_| Page::new(200, ""));
    let mut world = World::stopped();
    let hosts = json!([web.host, untrusted.host]);
    world.set_policy(&format!(
        "[network]\nprivate = {hosts}\n[limits]\nfetch_seconds = 2\n[[mandate]]\ntool = 'http_fetch'\ntargets = {hosts}"
    ));
    world.start();
    let agent = world.agent();
    for (url, method, status) in [
        (web.url("/"), "GET", "failed"),
        (web.url("/"), "POST", "unknown"),
        (web.url("/slow"), "POST", "unknown"),
        (untrusted.url("/"), "POST", "failed"),
    ] {
        let answer = agent.call("http_fetch", json!({ "url": url, "method": method }));
        assert_eq!(answer["status"], status, "{answer}");
    }
    assert_eq!((web.requests().len(), untrusted.requests().len()), (3, 0));
}

#[test]
fn a_proxy_in_the_environment_is_ignored() {
    let (web, proxy) = (Web::http(|_| Page::new(200, "direct")), Web::http(|_| Page::new(200, "")));
    let mut world = world_with(&[&web], 1, "");
    world.stop();
    world.env.extend(["http_proxy", "ALL_PROXY"].map(|name| (name.into(), proxy.url(""))));
    world.start();
    assert_eq!(get(&world.agent(), web.url("/"))["body"], "direct");
    assert!(proxy.requests().is_empty());
}

#[test]
fn the_docs_pack_covers_reading_its_sites_and_no_more() {
    let world = World::with_policy("packs = ['docs']");
    let verdict = |args| world.agent().propose("http_fetch", &args);
    expect(&verdict(json!({ "url": "https://docs.python.org/3/library/os.html" })), "granted R2");
    assert_eq!(verdict(json!({ "url": "https://docs.python.org/", "method": "POST" }))["verdict"], "pending");
    assert_eq!(verdict(json!({ "url": "https://docs.python.org.other.test/" }))["verdict"], "pending");
}

#[test]
fn a_secret_is_scrubbed_whichever_of_its_bytes_are_escaped() {
    let web =
        Web::https(|_| Page::new(200, b"5%%20 Tk91/abCD%2Bef77GhQ%3D %54k91%2fabCD+ef77GhQ= Tk91/abCD+ef77GhQ= %41"));
    let world = world_with(&[&web], 1, "");
    write(&world.at("token"), "Tk91/abCD+ef77GhQ=");
    world.cli(&["secret", "set", "token", "--host", &web.host, "--from", "../token"]).ok();
    let reply = get(&world.agent(), format!("https://{}/", web.host)).to_string();
    assert!(reply.contains("5%%20 [secret] [secret] [secret] %41"), "{reply}");
}
