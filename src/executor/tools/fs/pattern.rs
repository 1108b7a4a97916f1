//! The `pattern` argument. A search takes time in proportion to the pattern with its repetitions written
//! out, so that size is checked before anything is compiled.

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange};

use crate::call::{Code, Fault, Result};

const MAX_BYTES: usize = 16 << 10;
/// How many characters repetitions such as `{100}` may add.
const MAX_REPEATED: u64 = 10_000;
const MAX_COMPILED_BYTES: usize = 32 << 20;

pub(super) fn compile(pattern: &str) -> Result<RegexMatcher> {
    let invalid = |why: &str| Fault::new(Code::InvalidArguments, format!("pattern: {why}"));
    if pattern.len() > MAX_BYTES {
        return Err(invalid("longer than 16 KiB"));
    }
    let parsed = Parser::new().parse(pattern).map_err(|error| invalid(&error.kind().to_string()))?;
    if written_out(&parsed) > pattern.len() as u64 + MAX_REPEATED {
        return Err(invalid("its repetitions come to more than 10,000 characters. Use `+` or `*`, or smaller counts"));
    }
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(MAX_COMPILED_BYTES);
    // The last line of the error gives the cause. The others quote the pattern.
    builder.build(pattern).map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))
}

/// The parser limits how deep this goes.
fn written_out(pattern: &Ast) -> u64 {
    let sum = |parts: &[Ast]| parts.iter().map(written_out).fold(0, u64::saturating_add);
    match pattern {
        Ast::Concat(concat) => sum(&concat.asts),
        Ast::Alternation(alternation) => sum(&alternation.asts),
        Ast::Group(group) => written_out(&group.ast),
        Ast::Repetition(repetition) => {
            use RepetitionRange::{AtLeast, Bounded, Exactly};
            let times = match repetition.op.kind {
                RepetitionKind::Range(Exactly(times) | AtLeast(times) | Bounded(_, times)) => times.max(1),
                _ => 1,
            };
            written_out(&repetition.ast).saturating_mul(times.into())
        }
        _ => 1,
    }
}
