//! A page of a command's output, and the wait for it.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::job::Job;
use super::search::{Pattern, Search, without_escapes};
use crate::call::{Cancel, Code, Fault, Json, Result, count, one_line};

/// Kilo and OpenCode cut a result after 2,000 lines.
const MAX_PAGE_LINES: usize = 1900;
/// How often a waiting reader looks whether its caller is still there.
const POLL_TIME: Duration = Duration::from_millis(200);
/// Each look at new output costs an exposure check, during which the program's pipes are not read.
const LOOK_PAUSE: Duration = Duration::from_millis(20);
const LAST_LINE_BYTES: u64 = 4 << 10;
const MAX_LINE_CHARS: usize = 200;

/// What a reader asks for.
#[derive(Default)]
pub struct Query {
    /// Counts from the end if it is negative. By default, where the last page ended.
    pub offset: Option<i64>,
    /// How long to wait for `until`, or else for the end.
    pub wait: Duration,
    pub until: Option<Pattern>,
    /// Without an offset, the last page, if there is more than one to read.
    pub prefers_end: bool,
}

impl Job {
    pub fn read(&self, query: &Query, caller: &Cancel) -> Result<Json> {
        let from = self.start_of(query)?;
        self.state.lock().readers += 1;
        let found = self.wait(from, query, caller);
        self.state.lock().readers -= 1;
        let found = found?;

        // Taken first, so that the page of a job that has ended lacks nothing.
        let ending = self.state.lock().ending.clone();
        let has_ended = ending.is_some();
        let end = self.monitor.readable().end;
        let aim = found.or((query.prefers_end && query.offset.is_none()).then_some(end));
        let (offset, output) = self.page(from, aim, end)?;
        let next = offset + output.len() as u64;
        let output = String::from_utf8_lossy(&output);

        let mut notes = if has_ended { Vec::new() } else { self.advice_on(&output) };
        let mut page = match ending {
            Some(mut ending) => {
                notes.push(how_it_ended(&ending));
                notes.extend(
                    ending
                        .remove("notes")
                        .and_then(|notes| serde_json::from_value::<Vec<String>>(notes).ok())
                        .unwrap_or_default(),
                );
                ending.insert("running".into(), false.into());
                ending
            }
            None => Map::from_iter([("running".into(), true.into()), ("urls".into(), json!(self.spec.urls))]),
        };
        let mut state = self.state.lock();
        state.cursor = next;
        state.is_end_told |= has_ended;
        if state.dropped_notes > 0 {
            notes.push(format!(
                "{} about this job came earlier.",
                count(std::mem::take(&mut state.dropped_notes), "more note")
            ));
        }
        notes.append(&mut state.notes);
        drop(state);
        if offset > from {
            notes.push(self.about_skipped(from, offset));
        }
        if query.until.is_some() {
            page.insert("matched".into(), found.is_some().into());
            if found.is_none() {
                notes.push(format!("Nothing from offset {from} on has matched `until`."));
            }
        }
        if next < end {
            page.insert("unread_bytes".into(), (end - next).into());
        }
        if !notes.is_empty() {
            page.insert("notes".into(), notes.into());
        }
        page.entry("exit_code").or_insert(Value::Null);
        page.insert("id".into(), json!(self.id));
        page.insert("output".into(), output.into());
        page.insert("next_offset".into(), next.into());
        Ok(Json::of(&page))
    }

    fn start_of(&self, query: &Query) -> Result<u64> {
        let Some(offset) = query.offset else { return Ok(self.state.lock().cursor) };
        let end = self.monitor.readable().end;
        match u64::try_from(offset) {
            Ok(offset) if offset > end => {
                Err(Fault::new(Code::InvalidArguments, format!("`offset` is past the output, which ends at {end}")))
            }
            Ok(offset) => Ok(offset),
            Err(_) => Ok(end.saturating_sub(offset.unsigned_abs())),
        }
    }

    /// Gives the end of the line in which the pattern matched, if it did.
    fn wait(&self, from: u64, query: &Query, caller: &Cancel) -> Result<Option<u64>> {
        let deadline = Instant::now() + query.wait;
        let mut search = query.until.as_ref().map(|pattern| Search::new(pattern, from));
        loop {
            let has_ended = self.state.lock().ending.is_some();
            let prints = search.is_some().then(|| self.monitor.prints());
            if let Some(search) = &mut search
                && let Some(found) = search.go_on(&self.monitor)?
            {
                return Ok(Some(found));
            }
            if has_ended || Instant::now() >= deadline {
                return Ok(None);
            }
            self.monitor.wait(None, deadline.min(Instant::now() + LOOK_PAUSE));
            self.monitor.wait(prints, deadline.min(Instant::now() + POLL_TIME));
            // A page that nobody takes must not move the cursor.
            if caller.poll() {
                return Err(Fault::new(Code::Cancelled, "the call was cancelled"));
            }
        }
    }

    /// The page that starts at `from`. If that falls short of `aim`, the one that ends there.
    fn page(&self, from: u64, aim: Option<u64>, end: u64) -> Result<(u64, Vec<u8>)> {
        let (offset, mut bytes) = self.monitor.read(from, self.page_bytes.min(end.saturating_sub(from) as usize))?;
        let is_cut = offset + (bytes.len() as u64) < end;
        bytes.truncate(first_lines(&bytes, is_cut));
        let Some(aim) = aim.filter(|aim| *aim > offset + bytes.len() as u64) else { return Ok((offset, bytes)) };
        let start = aim.saturating_sub(self.page_bytes as u64).max(offset);
        let (offset, mut bytes) = self.monitor.read(start, (aim - start) as usize)?;
        let skipped = bytes.drain(..before_last_lines(&bytes)).len();
        Ok((offset + skipped as u64, bytes))
    }

    fn about_skipped(&self, from: u64, offset: u64) -> String {
        let oldest = self.monitor.read(from, 0).map_or(from, |(oldest, _)| oldest);
        if oldest >= offset {
            return format!("The output before offset {offset} is no longer kept (the policy's limits.log_mib).");
        }
        format!(
            "{} before this page are left out. To read them, pass offset={oldest}.",
            count((offset - oldest) as usize, "byte")
        )
    }

    /// For a client's progress.
    pub(super) fn last_line(&self) -> Option<String> {
        let end = self.monitor.readable().end;
        let (_, bytes) = self.monitor.read(end.saturating_sub(LAST_LINE_BYTES), LAST_LINE_BYTES as usize).ok()?;
        let text = String::from_utf8_lossy(&without_escapes(&bytes)).into_owned();
        let line = text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
        Some(one_line(&line.chars().take(MAX_LINE_CHARS).collect::<String>()))
    }
}

fn how_it_ended(ending: &Map<String, Value>) -> String {
    let error = ending.get("error").and_then(|fault| fault.get("message")?.as_str());
    match (error, ending.get("exit_code").and_then(Value::as_i64)) {
        (Some(error), _) => format!("It has ended: {error}."),
        (None, Some(code)) => format!("It has ended with status {code}."),
        (None, None) => "It has ended.".into(),
    }
}

/// How much of `bytes` makes a page. One that `is_cut` ends with a line if it can, and else with a character.
fn first_lines(bytes: &[u8], is_cut: bool) -> usize {
    if let Some(last) = memchr::memchr_iter(b'\n', bytes).nth(MAX_PAGE_LINES - 1) {
        return last + 1;
    }
    if !is_cut {
        return bytes.len();
    }
    let last_letter =
        || bytes.iter().rev().take(4).position(|byte| !is_continuation(*byte)).map(|back| bytes.len() - back - 1);
    let end = memchr::memrchr(b'\n', bytes).map(|last| last + 1).or_else(last_letter);
    end.filter(|end| *end > 0).unwrap_or(bytes.len())
}

/// How much must go from the start of `bytes`, for a page that ends as they do.
fn before_last_lines(bytes: &[u8]) -> usize {
    let inner = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    match memchr::memrchr_iter(b'\n', inner).take(MAX_PAGE_LINES).last() {
        Some(first) => first + 1,
        None => bytes.iter().take(3).take_while(|byte| is_continuation(**byte)).count(),
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}
