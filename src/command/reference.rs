//! Writes `docs/commands.md` from the declarations, and checks that the page is current.

use std::fmt::Write;
use std::{env, fs};

use super::spec::{Access, Arg, ArgType, CommandSpec};
use super::{Command, Visitor, visit_all};
use crate::model::time::{MAX_DURATION_MS, MAX_TIME_MS};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
/// What stands above this line is written by hand.
const START: &str =
    "<!-- Generated from the declarations in src/command by `make reference`. -->\n";

struct Reference(String);

impl Visitor for Reference {
    fn visit<C: Command>(&mut self) {
        if C::SPEC.access != Access::Internal {
            describe(&C::SPEC, &mut self.0).unwrap();
        }
    }
}

fn describe(spec: &CommandSpec, page: &mut String) -> std::fmt::Result {
    let name = spec.name.to_uppercase();
    let synopsis = format!("{name} {}", join(spec.args, " ", synopsis));
    writeln!(page, "\n## {name}\n\n    {}\n", synopsis.trim_end())?;
    writeln!(page, "{}\n\nReply: {}\n", spec.summary, spec.reply)?;
    let access = match spec.access {
        Access::Read => "Read-only",
        Access::Allocates => "A write that a full server refuses",
        Access::Node => "For one node, and not replicated",
        Access::Admin => "An admin command for one node",
        Access::Write | Access::Grants | Access::Blocks | Access::Broadcasts | Access::Internal => {
            "A write"
        }
    };
    writeln!(page, "{access}. {}.", spec.complexity)?;
    let args = spec.args.iter().flat_map(Arg::alternatives);
    let rows: Vec<_> = args
        .filter(|arg| !arg.summary.is_empty() || !limits(arg).is_empty())
        .collect();
    if !rows.is_empty() {
        writeln!(page, "\n| argument | valid | meaning |\n|---|---|---|")?;
    }
    rows.into_iter().try_for_each(|arg| {
        let usage = usage(arg).replace('|', "\\|");
        writeln!(page, "| `{usage}` | {} | {} |", limits(arg), arg.summary)
    })
}

fn join(args: &[Arg], separator: &str, show: fn(&Arg) -> String) -> String {
    let shown = args.iter().map(show).filter(|text| !text.is_empty());
    shown.collect::<Vec<_>>().join(separator)
}

fn synopsis(arg: &Arg) -> String {
    if arg.optional {
        format!("[{}]", usage(arg))
    } else {
        usage(arg)
    }
}

fn usage(arg: &Arg) -> String {
    let values = match arg.kind {
        ArgType::Flag => String::new(),
        ArgType::OneOf(choices) => join(choices, "|", usage),
        ArgType::Block(parts) => join(parts, " ", usage),
        _ if arg.repeats => format!("{0} [{0} ...]", arg.name),
        _ => arg.name.into(),
    };
    format!("{} {values}", arg.word).trim().into()
}

fn limits(arg: &Arg) -> String {
    match arg.kind {
        _ if arg.name == "token" => String::new(),
        ArgType::Bytes { max_len } if max_len < usize::MAX => format!("up to {max_len} bytes"),
        ArgType::Integer { min, max } => format!("{min} to {}", upper_limit(max)),
        ArgType::Decimal { min, max } => format!("{min:e} to {max}"),
        ArgType::Block(parts) => join(parts, "; ", limits),
        _ => String::new(),
    }
}

fn upper_limit(max: u64) -> String {
    let is = |millis| max == millis || max == millis / 1_000;
    match max {
        _ if is(MAX_DURATION_MS) => "ten years".into(),
        _ if is(MAX_TIME_MS) => "the year 9999".into(),
        _ if max == i64::MAX as u64 => "2^63 - 1".into(),
        _ => max.to_string(),
    }
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page
        .split_once(START)
        .expect("the page has lost its marker");
    let mut reference = Reference(format!("{introduction}{START}"));
    visit_all(&mut reference);
    if env::var_os("WRITE_REFERENCE").is_some() {
        fs::write(PAGE, reference.0).unwrap();
    } else {
        assert!(
            page == reference.0,
            "docs/commands.md is out of date: run `make reference`"
        );
    }
}
