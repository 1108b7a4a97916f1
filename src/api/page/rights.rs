//! Who may do what: the mandates, and the person's own account.

use maud::{Markup, html};
use serde_json::json;

use super::text::{button, inert, time};
use crate::broker::Broker;

pub(super) fn mandates(broker: &Broker) -> Markup {
    let mandates = broker.approvals.mandates();
    html! {
        h1 { "Mandates" }
        p.quiet { "A mandate is your yes in advance to one tool’s R2 calls, for some targets. It never covers R3." }
        @if mandates.is_empty() {
            div.blank { p { "None is in force. Give one as you approve a call, or with " code { "grantgate mandate add" } "." } }
        } @else {
            ul.rows { @for mandate in &mandates { li {
                span.badge { (mandate.id.map_or_else(|| "policy".into(), String::from)) }
                div.what {
                    strong { (inert(&mandate.terms.tool)) } " " (inert(&mandate.terms.targets.join(", ")))
                    p.quiet {
                        "Given by " (inert(&mandate.by))
                        @for bound in mandate.bounds() { " · " (inert(&bound)) }
                        @if let Some(expires) = mandate.expires { " · until " (time(expires)) }
                    }
                }
                @if let Some(id) = mandate.id { (button("Revoke", &json!({ "action": "revoke", "id": id }))) }
            } } }
        }
    }
}

pub(super) fn account(broker: &Broker, name: &str) -> Markup {
    let people = broker.identity.people();
    html! {
        div.head { h1 { "Signed in as " (inert(name)) } (button("Sign out", &json!({ "action": "sign_out" }))) }
        section.card {
            h2 { "Passkey" }
            @match people.iter().find(|person| person.name == name) {
                None => p { "To use a passkey, first enrol yourself with " code { "grantgate person add NAME" } "." },
                Some(person) if person.passkey.is_some() => p { "Your passkey signs each R3 approval of yours. To replace it, have the operator remove you and enrol you again." },
                Some(_) => {
                    p { "With a passkey, nobody who takes over this browser can approve an R3 call in your name." }
                    (button("Add a passkey", &json!({ "action": "passkey" })))
                }
            }
        }
        section.card {
            h2 { "People" }
            p { "With two or more enrolled, R3 takes two of them. Use " code { "grantgate person add" } " and " code { "remove" } "." }
            @if !people.is_empty() { ul { @for person in &people { li { (inert(&person.name)) @if person.passkey.is_some() { span.quiet { ", with a passkey" } } } } } }
        }
        section.card {
            h2 { "Keyboard" }
            p { kbd { "j" } " and " kbd { "k" } " move between cards. " kbd { "a" } " goes to a card’s approval and " kbd { "d" } " to its denial; " kbd { "Enter" } " decides." }
        }
    }
}
