//! What the model reads: the verdict first, then the broker's remarks, then the tool's own output.
//!
//! Clients cut a long result without a word on how to get the rest, so it is cut here first.

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::stdio::verbatim;
use crate::broker::Request;
use crate::call::{Code, Fault, Json, ProposalId};
use crate::client::{Part, ShownImage, parts};
use crate::ledger::Stage;
use crate::policy::COMMAND_TOOL;

/// Just under the 50 KiB at which clients cut, so that a whole page of `http_fetch` fits.
const MAX_BYTES: usize = 50_000;
const MAX_PAGE_BYTES: usize = 46_000;
const MAX_PAGE_LINES: usize = 1900;

/// What is needed of a [`crate::broker::Answer`].
#[derive(Deserialize)]
pub(super) struct Reply {
    pub id: ProposalId,
    pub grant: Option<String>,
    pub stage: Stage,
    pub message: String,
    pub warning: Option<String>,
    pub notice: Option<String>,
    pub result: Option<Box<RawValue>>,
}

impl Reply {
    pub fn is_job(&self) -> bool {
        self.stage == Stage::Running && self.result.is_some()
    }
}

/// The result of `fs_read`.
#[derive(Deserialize)]
struct Excerpt {
    content: String,
    #[serde(default)]
    lossy: bool,
    next_offset: Option<usize>,
    next_column: Option<usize>,
    /// Present for a PDF.
    pages: Option<String>,
    next_pages: Option<String>,
}

/// Where `fs_read` was asked to start.
#[derive(Default, Deserialize)]
struct Start {
    offset: Option<usize>,
    column: Option<usize>,
}

/// The result of an upstream server's tool.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Upstream {
    content: Vec<Json>,
    structured_content: Option<Json>,
    /// The broker's account of what the server wrote.
    writes: Option<Json>,
}

pub(super) fn of_fault(fault: Fault) -> CallToolResult {
    let text = match fault.code {
        Code::OutcomeUnknown => format!("The outcome is unknown, so check before you try again: {fault}"),
        _ if fault.refusal.is_some() => fault.message,
        _ => format!("Nothing ran: {fault}"),
    };
    CallToolResult::error(vec![ContentBlock::text(text)])
}

pub(super) fn of_reply(request: &Request, reply: &Reply) -> CallToolResult {
    let result = reply.result.as_ref().map_or("{}", |raw| raw.get());
    let succeeded = reply.stage == Stage::Succeeded || reply.is_job();
    let mut answer = CallToolResult::success(Vec::new());
    answer.is_error = Some(!succeeded);
    if request.tool == "fs_read"
        && let Some(file) = of_file(result, &request.args)
    {
        answer.content = file;
        let remarks: Vec<&str> = reply.warning.iter().chain(&reply.notice).map(String::as_str).collect();
        if !remarks.is_empty() {
            answer.content.push(ContentBlock::text(remarks.join(" ")));
        }
    } else if let Ok(Upstream { mut content, structured_content, writes }) = serde_json::from_str(result) {
        // Or else a server's "Nothing ran" would pass for the broker's.
        if !succeeded {
            content.insert(0, Json::of(&ContentBlock::text(reply.message.clone())));
        } else if let Some(notice) = &reply.notice {
            content.insert(0, Json::of(&ContentBlock::text(notice.clone())));
        }
        if let Some(writes) = writes {
            let headline = if succeeded { &reply.message } else { "What it wrote:" };
            content.push(Json::of(&ContentBlock::text(describe(headline, writes.text(), "List the folder"))));
        }
        // The older revisions take only an object.
        let structured = structured_content.filter(|value| value.text().starts_with('{'));
        let structured = structured.map(|value| ("structuredContent", value));
        answer.meta = Some(verbatim([("content", Json::of(&content))].into_iter().chain(structured)));
    } else {
        let way_on = match request.tool.as_str() {
            COMMAND_TOOL => format!("Call job_output with id {}", reply.id),
            _ => "Ask for less at a time".into(),
        };
        answer.content.push(ContentBlock::text(describe(&reply.message, result, &way_on)));
    }
    answer
}

/// Absent if `fs_read` failed.
fn of_file(result: &str, args: &Json) -> Option<Vec<ContentBlock>> {
    if let Ok(excerpt) = serde_json::from_str::<Excerpt>(result) {
        return Some(vec![ContentBlock::text(excerpt.page(args))]);
    }
    let shown: ShownImage = serde_json::from_str(result).ok()?;
    Some(vec![ContentBlock::text(shown.describe()), ContentBlock::image(shown.image.data, shown.image.media_type)])
}

impl Excerpt {
    /// The file's text alone, unless there is something to say about it.
    fn page(mut self, args: &Json) -> String {
        self.shorten(args);
        let mut text = self.content;
        if text.is_empty() {
            text += "[No lines: the file is empty, or ends before this offset.]";
        }
        if self.lossy {
            text += "\n[Bytes that are not UTF-8 are shown as U+FFFD.]";
        }
        if let Some(offset) = self.next_offset {
            let column = self.next_column.map(|column| format!(" and column={column}")).unwrap_or_default();
            let pages = self.pages.map(|pages| format!("pages=\"{pages}\", ")).unwrap_or_default();
            text += &format!("\n[The file goes on. To read on, call fs_read with {pages}offset={offset}{column}.]");
        }
        if let Some(pages) = self.next_pages {
            text += &format!("\n[For the later pages, call fs_read with pages=\"{pages}\".]");
        }
        text
    }

    /// Ends after the last line that fits, or inside the first if none does.
    fn shorten(&mut self, args: &Json) {
        let ends = memchr::memchr_iter(b'\n', self.content.as_bytes()).take_while(|end| *end < MAX_PAGE_BYTES);
        let (lines, end) = ends.take(MAX_PAGE_LINES).fold((0, 0), |(lines, _), end| (lines + 1, end + 1));
        if end == self.content.len() || (lines < MAX_PAGE_LINES && self.content.len() <= MAX_PAGE_BYTES) {
            return;
        }
        let start: Start = args.read().unwrap_or_default();
        self.content.truncate(if lines > 0 { end } else { self.content.floor_char_boundary(MAX_PAGE_BYTES) });
        // U+FFFD takes three bytes and may stand for one. To repeat a little is better than to skip.
        let added = if self.lossy { 2 * self.content.matches('\u{FFFD}').count() } else { 0 };
        self.next_column = (lines == 0).then(|| start.column.unwrap_or(0).saturating_add(self.content.len() - added));
        self.next_offset = Some(start.offset.unwrap_or(1).max(1).saturating_add(lines));
    }
}

fn describe(headline: &str, result: &str, way_on: &str) -> String {
    let (mut remarks, mut output) = (vec![headline.to_owned()], Vec::new());
    for part in parts(result) {
        match part {
            Part::Remark(remark) => remarks.push(remark),
            Part::Text(_, text) if text.is_empty() => {}
            Part::Text(name, text) => output.push(format!("{name}:\n{}", text.strip_suffix('\n').unwrap_or(&text))),
            Part::Rows(name, rows) if rows.is_empty() => remarks.push(format!("{name}: none")),
            Part::Rows(name, rows) => {
                let lines: Vec<_> = rows.iter().map(|row| row.join(" ").trim_end().to_owned()).collect();
                output.push(format!("{name}:\n{}", lines.join("\n")));
            }
        }
    }
    let sections = [remarks, output].concat();
    let share = fair_share(sections.iter().map(String::len).collect());
    sections.into_iter().map(|section| without_middle(section, share, way_on)).collect::<Vec<_>>().join("\n")
}

/// The length to which the longest sections must be cut for all to fit.
fn fair_share(mut lengths: Vec<usize>) -> usize {
    lengths.sort_unstable();
    let mut room = MAX_BYTES;
    for (length, left) in lengths.iter().zip((1..=lengths.len()).rev()) {
        if *length > room / left {
            return room / left;
        }
        room -= length;
    }
    MAX_BYTES
}

fn without_middle(mut text: String, length: usize, way_on: &str) -> String {
    if text.len() > length {
        let middle = text.floor_char_boundary(length / 2)..text.ceil_char_boundary(text.len() - length / 2);
        let gap = format!("\n[{} bytes are left out here. {way_on} to see them.]\n", middle.len());
        text.replace_range(middle, &gap);
    }
    text
}
