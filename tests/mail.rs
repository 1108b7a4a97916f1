//! `mail_send`, against a real SMTP conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::smtp::Sink;
use crate::support::*;

const COVERED: &str = "[[mandate]]\ntool = 'mail_send'\ntargets = ['*@example.com']\n";

#[test]
fn a_mail_goes_over_tls_with_a_password_that_the_agent_never_sees() {
    for security in ["tls", "starttls"] {
        let (sink, mut world) = (Sink::start_with(security == "tls"), World::stopped());
        write(&world.at("ca.pem"), &sink.pem);
        write(&world.at("password"), "\u{feff}hunter2-hunter2\r\n");
        let mail = format!(
            "[mail]\nhost = 'localhost'\nport = {}\nsecurity = '{security}'\nfrom = 'me@example.com'\nuser = 'me'\nsecret = 'smtp'\n",
            sink.port
        );
        world.set_policy(&format!("{mail}{COVERED}"));
        world.start();
        world.cli(&["secret", "set", "smtp", "--from", "../password"]).ok();
        assert_eq!(
            world.agent().mail("ann@example.com", "hi")["status"],
            "failed",
            "an unknown certificate is refused"
        );

        world.set_policy(&format!("{mail}{COVERED}[network]\nca = [{:?}]", world.at("ca.pem")));
        world.crash_and_restart();
        let args = json!({ "to": ["Ann <ann@example.com>"], "bcc": "bob@example.com", "subject": "Café", "body": "hi\n.\nthere", "attachments": ["README.md"] });
        let answer = world.agent().done("mail_send", args);
        assert_eq!(answer["targets"], json!(["ann@example.com", "bob@example.com"]));
        let [mail] = &sink.mails()[..] else { panic!("{:?}", sink.mails()) };
        assert!(mail.is_encrypted && mail.login.contains(&STANDARD.encode("\0me\0hunter2-hunter2")), "{mail:?}");
        assert_eq!(mail.recipients, ["ann@example.com", "bob@example.com"]);
        assert!(
            mail.data.contains("there") && mail.data.contains("README.md") && !mail.data.contains("bob@"),
            "{mail:?}"
        );
        assert!(
            !(world.cli(&["audit", "export"]).ok() + &world.cli(&["secret", "list", "--json"]).ok())
                .contains("hunter2")
        );
    }
}

#[test]
fn a_mail_has_failed_only_if_it_surely_did_not_go() {
    let sink = Sink::start();
    let world = World::with_policy(&(sink.policy() + COVERED));
    let agent = world.agent();
    agent.fails(
        "mail_send",
        json!({ "to": ["ann@example.com", "nobody@example.com"], "subject": "", "body": "" }),
        "mail_failed",
    );
    assert!(sink.mails().is_empty());
    assert_eq!(agent.mail("silent@example.com", "hi")["status"], "unknown");
    assert_eq!(sink.mails().len(), 1);
}

#[test]
fn every_recipient_counts_and_no_header_can_be_added() {
    let sink = Sink::start();
    let world = World::with_policy(&(sink.policy() + COVERED));
    let agent = world.agent();
    expect(
        &agent.call("mail_send", json!({ "to": "ann@example.com", "bcc": "x@other.test", "subject": "", "body": "" })),
        "pending R3",
    );
    expect(
        &agent.call("mail_send", json!({ "to": "ann@example.com", "subject": "a\r\nBcc: x@other.test", "body": "" })),
        "denied",
    );
    for to in ["a@example.com, x@other.test", "x%other.test@example.com", "\"x@other.test\"@example.com", ""] {
        expect(&agent.mail(to, ""), "denied");
    }
    assert!(sink.mails().is_empty());
}

#[test]
fn an_attachment_that_changes_voids_the_approval() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    let (agent, args) =
        (world.agent(), json!({ "to": "ann@example.com", "subject": "", "body": "", "attachments": "README.md" }));
    let asked = agent.call("mail_send", args.clone());
    assert!(world.cli(&["pending"]).ok().contains("| hello"));
    world.approve(&asked);
    agent.done("fs_write", json!({ "path": "README.md", "content": "other" }));
    assert_eq!(agent.poll(&asked, 0)["stage"], "superseded");
    assert!(sink.mails().is_empty());
}

#[test]
fn a_credential_cannot_be_mailed_in_any_common_form() {
    let sink = Sink::start();
    let world = World::with_policy(&format!("{}{COVERED}[limits]\nforbidden_attempts = 100", sink.policy()));
    world.write(".env", "HOST=localhost\nDB_PASSWORD=s3cret/pa55word\nAPI_KEY=change-me-please\n");
    world.write(".env.example", "API_KEY=change-me-please\n");
    let (agent, own) = (world.agent(), std::fs::read_to_string(world.home("operator.key")).unwrap());
    let token = format!("ghp_{}", "a1B2".repeat(9));
    for secret in ["s3cret/pa55word", &own, &token, &private_key(), &agent.key] {
        let escaped = percent_encoding::utf8_percent_encode(secret, percent_encoding::NON_ALPHANUMERIC).to_string();
        for form in [
            secret.into(),
            escaped,
            hex::encode(secret),
            STANDARD.encode(secret),
            STANDARD.encode(format!("x= {secret}")),
        ] {
            expect(&agent.mail("ann@example.com", &format!("see {form} here")), "denied R4");
        }
    }
    expect(
        &agent
            .call("mail_send", json!({ "to": "ann@example.com", "subject": "", "body": "", "attachments": [".env"] })),
        "denied R4",
    );
    expect(&agent.mail(&format!("{token}@example.com"), ""), "denied R4");
    assert!(
        sink.mails().is_empty() && !world.cli(&["audit", "export"]).ok().to_lowercase().contains(&token.to_lowercase())
    );
    let harmless = format!(
        "localhost, change-me-please, ghp_{}, and a file that starts -----BEGIN {}-----",
        "x".repeat(36),
        "PRIVATE KEY"
    );
    assert_eq!(agent.mail("ann@example.com", &harmless)["status"], "succeeded");
}

#[test]
fn only_the_secrets_of_a_dotenv_file_are_refused() {
    let sink = Sink::start();
    let world = World::with_policy(&format!("{}{COVERED}[limits]\nforbidden_attempts = 100", sink.policy()));
    let ordinary = "# auth configuration\nKEYCLOAK_HOST=localhost:8080\nAUTH0_DOMAIN=acme.eu.auth0.com\n\
        S3_BUCKET=acme-user-uploads-development\nMODEL=claude-3-5-sonnet-20241022\nGIT_AUTHOR_EMAIL=test@example.com\n\
        DB_PASSWORD=postgres\nADMIN_PASSWORD=changeme\nDATABASE_URL=postgres://app:password@localhost/app\n\
        STRIPE_PUBLISHABLE_KEY=pk_test_4eC39HqLyjWDarjtT1zdp7dc\nSORT_KEY=created_at\nMONKEY=bananas-4-all\n\
        AUTH=login.example.com:8443\nTLS_KEY=./certs/server.key\nPORT=80 # token: configuration\n";
    let secrets = [
        ("API_SECRET=", "hunterhunt", ""),
        ("export PGPASSWORD='", "correct horse", "' # mine"),
        ("CACHE_URL=redis://:", "w1nter", "@localhost"),
        ("stripeKey: ", "k3y-0f-m1ne", ""),
        ("HOOK=https://example.com/", "Zq8vN2xLk4Tb7RwYc1Hs9MdE", ""),
    ];
    world.write(
        ".env",
        ordinary.to_owned() + &secrets.map(|(before, value, after)| format!("{before}{value}{after}\n")).concat(),
    );
    let agent = world.agent();
    for (_, value, _) in secrets {
        let answer = agent.mail("ann@example.com", value);
        expect(&answer, "denied R4");
        assert!(answer.to_string().contains("a value from .env") && !answer.to_string().contains(value), "{answer}");
    }
    assert!(sink.mails().is_empty());
    assert_eq!(agent.mail("ann@example.com", ordinary)["status"], "succeeded");
}
