//! The small parts that views are made of. Anyone else's words go through [`inert`].

use maud::{Markup, html};
use serde_json::Value;

use crate::call::{Class, Piece, Timestamp, name_of, pieces};
use crate::ledger::Stage;

/// One line, escaped, with its hidden characters shown, and unable to reorder the text around it.
pub fn inert(line: &str) -> Markup {
    html! {
        bdi dir="ltr" {
            @for piece in pieces(line) {
                @match piece {
                    Piece::Plain(text) => (text),
                    Piece::Marker(marker) => mark { (marker) },
                }
            }
        }
    }
}

pub fn class(class: Option<Class>) -> Markup {
    html! { @if let Some(class) = class { span class={ "badge " (class) } { (class) } } @else { span.badge { "none" } } }
}

pub fn stage(stage: Stage) -> Markup {
    html! { span class={ "stage " (name_of(&stage)) } { (name_of(&stage)) } }
}

/// The script turns it into local time.
pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time) } }
}

/// A form that is one button.
pub(super) fn button(label: &str, action: &Value) -> Markup {
    html! { form.inline data-action=(action) { button { (label) } p.error role="alert" {} } }
}
