//! The inbox, and one card for each proposal that waits.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::text::{class, inert, time};
use crate::broker::{Broker, Review};
use crate::call::{Class, Format, ProposalId, Result, Section, count};
use crate::ledger::Origin;

/// How much one request renders. The rest is behind a button that says how much it is.
const PAGE_LINES: usize = 300;
const PAGE_BYTES: usize = 48 << 10;

#[derive(Deserialize)]
pub(super) struct Place {
    id: ProposalId,
    #[serde(default)]
    section: usize,
    /// In bytes.
    #[serde(default)]
    offset: usize,
}

pub(super) fn inbox(broker: &Broker) -> Result<Markup> {
    let unknown = broker.admin.overview()?.unknown;
    Ok(html! {
        h1.unseen { "Inbox" }
        div #unknown { @if !unknown.is_empty() {
            p.notice { a href="#history?stage=unknown" { (count(unknown.len(), "call")) " with an unknown outcome" } ": check what happened before anyone tries again." }
        } }
        div #cards {}
        p #further .quiet hidden {}
        div #empty .blank hidden {
            h2 { "Nothing waits for you" }
            p { "Ordinary work needs no approval. Keep this tab open, and anything that does will appear here." }
        }
    })
}

pub(super) fn card(broker: &Broker, person: &str, place: Place) -> Result<Markup> {
    let review = broker.approvals.review(place.id)?;
    let (proposal, title) = (&review.proposal, format!("title-{}", place.id));
    let is_r3 = proposal.class == Some(Class::R3);
    Ok(html! {
        article.card.grave[is_r3] id=(place.id) tabindex="-1" aria-labelledby=(title) {
            h2 id=(title) { (inert(&review.preview.headline)) }
            p.meta {
                (class(proposal.class)) span { @if is_r3 { "Safe hold" } @else { "Needs approval" } }
                a href={ "#call?id=" (place.id) } { (place.id) }
                span { a href={ "#history?session=" (proposal.session) } { "session " (proposal.session) } @if !review.workspace.is_empty() { " in " (inert(&review.workspace)) } }
                @if let Some(expires) = proposal.expires { span { "expires " (time(expires)) } }
            }
            div.rules {
                h3 { @if is_r3 { "The gate objects" } @else { "Why it asks" } }
                ul { @for reason in &proposal.reasons { li { (inert(&reason.message)) " " span.quiet { "(rule " code { (inert(&reason.rule)) } ")" } } } }
            }
            (page(&review, &place))
            dl.notes { @for note in &review.background { dt { (inert(&note.about)) } dd { (inert(&note.text)) } } }
            @if let Some(reason) = &review.reason {
                figure.claim {
                    figcaption { "The agent’s own words, unverified" }
                    blockquote { @for line in reason.lines() { div { (inert(line)) } } }
                }
            }
            (decision(broker, person, &review))
        }
    })
}

pub(super) fn more(broker: &Broker, place: Place) -> Result<Markup> {
    Ok(page(&broker.approvals.review(place.id)?, &place))
}

/// The sections from a place on, as far as one page goes.
fn page(review: &Review, from: &Place) -> Markup {
    let sections = &review.preview.sections;
    let (mut parts, mut lines, mut bytes, mut offset) = (Vec::new(), PAGE_LINES, PAGE_BYTES, from.offset);
    for (index, section) in sections.iter().enumerate().skip(from.section) {
        let rest = section.body.get(offset..).unwrap_or_default();
        let fits = rest.split_inclusive('\n').take(lines).map(str::len).sum::<usize>();
        let (shown, hidden) = rest.split_at(rest.floor_char_boundary(fits.min(bytes)));
        if !shown.is_empty() {
            parts.push(part(section, offset, shown));
        }
        if !hidden.is_empty() {
            let later = sections.iter().skip(index + 1).map(|section| section.body.as_str());
            let left: usize = later.chain([hidden]).map(|text| text.lines().count()).sum();
            let next = format!("more?id={}&section={index}&offset={}", from.id, offset + shown.len());
            parts.push(html! { button.more type="button" data-more=(next) { "Show more: " (count(left, "line")) " not shown yet" } });
            break;
        }
        lines = lines.saturating_sub(shown.lines().count() + 2);
        bytes -= shown.len();
        offset = 0;
    }
    html! { @for part in parts { (part) } }
}

fn part(section: &Section, offset: usize, text: &str) -> Markup {
    // A page can start inside a line, whose first character then lies on the page before.
    let begun =
        section.body.get(..offset).and_then(|before| before.rsplit('\n').next()).filter(|start| !start.is_empty());
    let kind = |index: usize, line: &str| match begun.filter(|_| index == 0).unwrap_or(line).chars().next() {
        _ if section.format != Format::Diff => None,
        Some('+') => Some("added"),
        Some('-') => Some("removed"),
        Some(' ') | None => None,
        Some('@') => Some("hunk"),
        _ => Some("file"),
    };
    if section.format == Format::Text && text.len() == section.body.len() && !text.trim_end_matches('\n').contains('\n')
    {
        return html! { div.single { h3 { (inert(&section.title)) } div { (inert(text.strip_suffix('\n').unwrap_or(text))) } } };
    }
    html! {
        h3 { (inert(&section.title)) @if offset > 0 { ", continued" } }
        div.listing { @for (index, line) in text.split_terminator('\n').enumerate() { div class=[kind(index, line)] { (inert(line)) } } }
    }
}

fn decision(broker: &Broker, person: &str, review: &Review) -> Markup {
    let (proposal, id) = (&review.proposal, review.proposal.id);
    let approve = json!({ "action": "approve", "id": id, "digest": review.digest });
    let people = broker.identity.people();
    let passkey = people.iter().find(|enrolled| enrolled.name == person).and_then(|person| person.passkey.as_ref());
    let has_approved = people.len() > 1 && proposal.approvers.iter().any(|approver| approver == person);
    html! {
        footer {
            @if let Some(why) = &review.hold {
                p.notice { "Nothing can be approved during a hold (" (inert(why)) ")." }
            } @else if has_approved {
                p.notice { "You have approved this. It waits for a second person." }
            } @else if let Some(target) = &review.confirm {
                @if review.approvals_needed > 1 { p.quiet { "Two people must approve this. You would be the first." } }
                @for first in &proposal.approvers { p.quiet { (inert(first)) " has approved this. Yours is the second approval." } }
                form.review data-action=(approve) data-passkey=[passkey.map(|passkey| &passkey.id)] {
                    label for={ "confirm-" (id) } { "To approve, type " strong.target { (inert(target)) } }
                    input id={ "confirm-" (id) } name="confirm" required autocomplete="off" autocapitalize="off" spellcheck="false";
                    button.danger { @if passkey.is_some() { "Approve with passkey" } @else { "Approve" } }
                    p.error role="alert" {}
                }
            } @else {
                form data-action=(approve) { button.primary { "Approve once" } p.error role="alert" {} }
                @if proposal.origin == Origin::Agent && !proposal.targets.concat().contains('*') {
                    form data-action=(approve) {
                        button title="Gives a mandate for this tool and these targets, in this workspace" { "Approve and allow" }
                        label { input type="number" name="uses" value="10" min="1" max="100000" required; " more for a day, with any content" }
                        p.error role="alert" {}
                    }
                }
            }
            form.deny data-action=(json!({ "action": "deny", "id": id })) {
                input name="note" aria-label="Note to the agent" placeholder="Note to the agent (optional)" autocomplete="off";
                button { "Deny" }
                p.error role="alert" {}
            }
        }
    }
}
