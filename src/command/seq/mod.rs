//! `SEQ.*`: serial numbers that never repeat.

use super::args::{Args, Options};
use super::context::CommandCtx;
use super::error::{CommandResult, Error};
use super::memory::require_room_for_object;
use super::reply::{Reply, send, send_map};
use super::server::{Key, RedisStr, Server};
use super::spec::{self, Access, Arg, CommandSpec, KeyAccess};
use super::{Command, Visitor};
use crate::model::codec::Writer;
use crate::model::sequence::{
    Calendar, LAST_NUMBER, MAX_PREFIX_BYTES, MAX_WIDTH, RATES, Sequence, SequenceOptions, Unit,
};
use crate::model::time::NEVER;
use crate::node::apply_record::{Event, Op, Record};

const NEW_KEY: Arg = Arg::key("key", KeyAccess::Write);
const READ_KEY: Arg = Arg::key("key", KeyAccess::Read);
const KEY: Arg = Arg::key("key", KeyAccess::ReadWrite);
const START: Arg = Arg::integer("n", 0..=LAST_NUMBER)
    .option("START", "The first number, in every period. Default 1.");
const PREFIX: Arg =
    Arg::short_bytes("text", MAX_PREFIX_BYTES).option("PREFIX", "Goes before every number.");
const WIDTH: Arg = Arg::integer("n", 1..=MAX_WIDTH).option(
    "WIDTH",
    "Pads the counter with zeros to at least this many digits.",
);
/// In the order of `Unit::ALL`.
const UNITS: &[Arg] = &[
    Arg::flag("day", ""),
    Arg::flag("month", ""),
    Arg::flag("year", ""),
];
const PERIOD: Arg = Arg::new("unit", spec::ArgType::OneOf(UNITS)).option(
    "PERIOD",
    "Restarts the counter each period, and puts yyyymmdd, yyyymm or yyyy before it. Needs `TZ`.",
);
const TZ: Arg = Arg::bytes("zone").option(
    "TZ",
    "The IANA time zone of the periods, such as `Asia/Shanghai`.",
);
const RATE: Arg = Arg::integer("n", RATES).option("RATE", "The most numbers a second, and in one burst. Default 1,000,000. A lower rate makes the gap after a recovery smaller.");
const NOSKIP: Arg = Arg::flag(
    "NOSKIP",
    "No rate limit and no gap, so numbers may repeat after a recovery.",
);
const COUNT: Arg = Arg::integer("n", 1..=1_000_000_000);
const FLOOR: Arg = Arg::integer("floor", 0..=LAST_NUMBER);

const DEFAULT_RATE: u64 = 1_000_000;

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<Create>();
    visitor.visit::<Next>();
    visitor.visit::<Range>();
    visitor.visit::<Advance>();
    visitor.visit::<Info>();
}

fn parse_options(options: &Options<impl RedisStr>) -> CommandResult<SequenceOptions> {
    let calendar = match (options.choice(&PERIOD)?, options.bytes(&TZ)?) {
        (Some(unit), Some(zone)) => Some(
            Calendar::new(Unit::ALL[unit], zone).ok_or_else(|| Error::UnknownZone(zone.into()))?,
        ),
        (Some(_), None) => return Err(Error::Needs(PERIOD.word, TZ.word)),
        (None, Some(_)) => return Err(Error::Needs(TZ.word, PERIOD.word)),
        (None, None) => None,
    };
    Ok(SequenceOptions {
        start: options.integer(&START)?.unwrap_or(1),
        prefix: options.bytes(&PREFIX)?.map(Box::from),
        width: options.integer(&WIDTH)?,
        calendar,
    })
}

fn send_number(server: &impl Server, sequence: &Sequence, number: u64) {
    if sequence.has_text() {
        let mut text = Writer::default();
        sequence.format(number, &mut text);
        server.reply(Reply::Bytes(text.bytes()));
    } else {
        server.reply(number.into());
    }
}

/// Runs `write`, which replies and says whether it changed the sequence.
#[inline]
fn edit_sequence<S: Server>(
    ctx: &CommandCtx<S>,
    name: &S::Str,
    event: Event,
    write: impl FnOnce(&mut Sequence) -> CommandResult<bool>,
) -> CommandResult {
    ctx.require_primary()?;
    let mut key = ctx.server.write(name);
    let sequence = key.get::<Sequence>()?.ok_or(Error::NoSequence)?;
    if write(sequence)? {
        let record = Record::new(Op::Progress, event, |out| sequence.progress.encode(out));
        ctx.replicate_and_notify(key, name, &record, None);
    }
    Ok(())
}

struct Create;

impl Command for Create {
    const SPEC: CommandSpec = CommandSpec {
        name: "seq.create",
        summary: "Creates a sequence.",
        reply: "1, or 0 if it exists.",
        complexity: "O(1)",
        access: Access::Allocates,
        args: &[
            NEW_KEY,
            START,
            PREFIX,
            WIDTH,
            PERIOD,
            TZ,
            Arg::either("pace", &[RATE, NOSKIP]),
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&NEW_KEY)?;
        let options = args.options()?;
        let rate = options
            .integer(&RATE)?
            .or((!options.has(&NOSKIP)).then_some(DEFAULT_RATE));
        let sequence = Sequence::new(parse_options(&options)?, rate, ctx.server.now_us())?;
        let mut key = ctx.server.write(name);
        let is_new = key.get::<Sequence>()?.is_none();
        if is_new {
            require_room_for_object(ctx)?;
            let change = Record::put(key.put(sequence), NEVER, Event::SeqCreate);
            ctx.replicate_and_notify(key, name, &change, None);
        }
        send(ctx.server, is_new)
    }
}

struct Next;

impl Command for Next {
    const SPEC: CommandSpec = CommandSpec {
        name: "seq.next",
        summary: "Issues the next number.",
        reply: "An integer; with `PREFIX`, `WIDTH` or `PERIOD` a string. `NOSEQ` if the sequence is missing; `RATELIMIT` past its rate.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[KEY],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        edit_sequence(ctx, args.next(&KEY)?, Event::SeqNext, |sequence| {
            let numbers = sequence.draw(1, ctx.server.now_us())?;
            send_number(ctx.server, sequence, *numbers.start());
            Ok(true)
        })
    }
}

struct Range;

impl Command for Range {
    const SPEC: CommandSpec = CommandSpec {
        name: "seq.range",
        summary: "Issues n consecutive numbers of one period. They count against the rate, so n is at most `RATE`.",
        reply: "The first and the last, each as `SEQ.NEXT` gives it.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[KEY, COUNT],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, count) = (args.next(&KEY)?, args.integer(&COUNT)?);
        edit_sequence(ctx, name, Event::SeqRange, |sequence| {
            let numbers = sequence.draw(count, ctx.server.now_us())?;
            ctx.server.reply(Reply::Array(2));
            send_number(ctx.server, sequence, *numbers.start());
            send_number(ctx.server, sequence, *numbers.end());
            Ok(true)
        })
    }
}

struct Advance;

impl Command for Advance {
    const SPEC: CommandSpec = CommandSpec {
        name: "seq.advance",
        summary: "Raises the present period's counter to floor, so that later numbers are above it. Never lowers it.",
        reply: "The counter.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[KEY, FLOOR],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, floor) = (args.next(&KEY)?, args.integer(&FLOOR)?);
        edit_sequence(ctx, name, Event::SeqAdvance, |sequence| {
            let raised = sequence.advance(floor, ctx.now())?;
            ctx.server
                .reply(Reply::Integer(sequence.progress_at(ctx.now())?.counter()));
            Ok(raised)
        })
    }
}

struct Info;

impl Command for Info {
    const SPEC: CommandSpec = CommandSpec {
        name: "seq.info",
        summary: "Describes a sequence.",
        reply: "A map of `counter`, `start`, `prefix`, `width`, `period`, `tz`, `current-period` and `rate`; nil if it is missing.",
        complexity: "O(1)",
        access: Access::Read,
        args: &[READ_KEY],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let mut key = ctx.server.read(args.next(&READ_KEY)?);
        let Some(sequence) = key.get::<Sequence>()? else {
            return send(ctx.server, Reply::Nil);
        };
        let progress = sequence.progress_at(ctx.now()).unwrap_or(sequence.progress);
        let (options, label) = (
            &sequence.options,
            progress.label().map(|label| label.to_string()),
        );
        let calendar = options.calendar.as_ref();
        let fields = [
            ("counter", Reply::Integer(progress.counter())),
            ("start", options.start.into()),
            ("prefix", options.prefix.as_deref().map(Reply::Bytes).into()),
            ("width", options.width.into()),
            (
                "period",
                calendar
                    .map(|calendar| UNITS[calendar.unit as usize].word)
                    .into(),
            ),
            ("tz", calendar.map(|calendar| &*calendar.zone).into()),
            ("current-period", label.as_deref().into()),
            ("rate", progress.rate().into()),
        ];
        send_map(ctx.server, &fields)
    }
}
