//! The contract, as rules about a history. None gives way to a crash.

use std::collections::HashMap;

use crate::history::{Event, Fact, Group, History};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NoRowBlocked,
    NoNumberRepeats,
    /// Unless the invalidation went to a replaced primary.
    NoFillAcrossInvalidation,
    /// If the invalidation went to a replaced primary, only from the end of the margin.
    NoOldValueServed,
    OneHolder,
    FencesRise,
    NoUnexpectedReply,
}

#[derive(Debug)]
pub struct Violation<'a> {
    pub rule: Rule,
    #[expect(dead_code, reason = "read in a failure's message")]
    events: [&'a Event; 2],
}

/// What an event is about. Only events about one thing can conflict.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Row(u64),
    Number(i64),
    Key(usize),
    Lock(usize),
}

/// Checks that no rule is broken, and that every rule had something to check.
#[track_caller]
pub fn assert_contract_kept(history: &History) {
    let tally = history.tally();
    println!("{tally:?}");
    let found = violations(history);
    let first_few = &found[..found.len().min(5)];
    assert!(
        found.is_empty(),
        "{} violations: {first_few:#?}",
        found.len()
    );
    for kind in "committed blocked number invalidated hit filled held".split(' ') {
        assert!(
            tally.contains_key(kind),
            "the run proves nothing about {kind}"
        );
    }
}

pub fn violations(history: &History) -> Vec<Violation<'_>> {
    let mut found = Vec::new();
    let mut by_subject: HashMap<(Group, Subject), Vec<&Event>> = HashMap::new();
    for event in &history.events {
        let subject = match event.fact {
            Fact::Committed { row } | Fact::Blocked { row } => Subject::Row(row),
            Fact::Number(number) => Subject::Number(number),
            Fact::Invalidated { key, .. } | Fact::Hit { key, .. } | Fact::Filled { key, .. } => {
                Subject::Key(key)
            }
            Fact::Held { lock, .. } => Subject::Lock(lock),
            Fact::Unexpected(_) => {
                found.push(Violation {
                    rule: Rule::NoUnexpectedReply,
                    events: [event; 2],
                });
                continue;
            }
        };
        by_subject
            .entry((event.group, subject))
            .or_default()
            .push(event);
    }
    for events in by_subject.values_mut() {
        events.sort_by_key(|event| event.span.end);
        for (index, second) in events.iter().enumerate() {
            found.extend(events[..index].iter().filter_map(|first| {
                let rule = broken_rule(history, first, second)?;
                Some(Violation {
                    rule,
                    events: [first, second],
                })
            }));
        }
    }
    found
}

/// `first` was answered before `second` was.
fn broken_rule(history: &History, first: &Event, second: &Event) -> Option<Rule> {
    let in_turn = first.span.end < second.span.start;
    let strayed = |event| history.may_have_strayed(event);
    match (&first.fact, &second.fact) {
        (Fact::Committed { .. }, Fact::Blocked { .. }) if in_turn => Some(Rule::NoRowBlocked),
        (Fact::Number(_), Fact::Number(_)) => Some(Rule::NoNumberRepeats),
        (Fact::Invalidated { .. }, Fact::Filled { leased_by, .. })
            if in_turn && *leased_by < first.span.start && !strayed(first) =>
        {
            Some(Rule::NoFillAcrossInvalidation)
        }
        (
            Fact::Invalidated { version, .. },
            Fact::Hit {
                version: served, ..
            },
        ) if in_turn && served < version && !(strayed(first) && strayed(second)) => {
            Some(Rule::NoOldValueServed)
        }
        (Fact::Held { fence, .. }, Fact::Held { fence: next, .. }) if in_turn && next <= fence => {
            Some(Rule::FencesRise)
        }
        (Fact::Held { shared: true, .. }, Fact::Held { shared: true, .. }) => None,
        (Fact::Held { until, .. }, Fact::Held { until: other, .. })
            if second.span.end < *until.min(other) =>
        {
            Some(Rule::OneHolder)
        }
        _ => None,
    }
}

#[test]
fn each_rule_can_fail_and_only_two_give_way_to_a_second_primary() {
    use std::time::{Duration, Instant};
    let origin = Instant::now();
    let at = |ms| origin + Duration::from_millis(ms);
    let invalidated = || Fact::Invalidated { key: 0, version: 2 };
    let hold = |lock, shared, fence, until| Fact::Held {
        lock,
        shared,
        fence,
        until: at(until),
    };
    let held = |fence, until| hold(0, false, fence, until);
    let shared = |fence, until| hold(0, true, fence, until);
    let filled = |leased_by| Fact::Filled {
        key: 0,
        leased_by: at(leased_by),
    };
    let hit = |version| Fact::Hit { key: 0, version };
    let (committed, blocked) = (|| Fact::Committed { row: 1 }, || Fact::Blocked { row: 1 });
    let (number, odd) = (|| Fact::Number(1), || Fact::Unexpected("ERR".into()));
    use Rule::*;
    for (first, second, rule, excused) in [
        (committed(), blocked(), Some(NoRowBlocked), false),
        (blocked(), committed(), None, false),
        (number(), number(), Some(NoNumberRepeats), false),
        (
            invalidated(),
            filled(5),
            Some(NoFillAcrossInvalidation),
            true,
        ),
        (invalidated(), filled(15), None, false),
        (invalidated(), hit(1), Some(NoOldValueServed), true),
        (invalidated(), hit(2), None, false),
        (held(1, 50), held(2, 60), Some(OneHolder), false),
        (shared(1, 50), held(2, 60), Some(OneHolder), false),
        (shared(1, 50), shared(2, 60), None, false),
        (held(1, 50), hold(1, false, 2, 60), None, false),
        (held(1, 35), held(2, 60), None, false),
        (held(2, 25), held(1, 60), Some(FencesRise), false),
        (hit(1), odd(), Some(NoUnexpectedReply), false),
    ] {
        let event = |fact, start| Event {
            span: at(start)..at(start + 10),
            group: 0,
            fact,
        };
        let mut history = History {
            events: vec![event(first, 10), event(second, 30)],
            split: None,
        };
        let broken = |history: &History| violations(history).first().map(|found| found.rule);
        assert_eq!(broken(&history), rule, "{history:?}");
        history.split = Some(at(15)..at(35));
        assert_eq!(broken(&history), rule.filter(|_| !excused), "{history:?}");
        history.split = Some(at(15)..at(25));
        let after_the_margin = rule.filter(|&rule| rule != NoFillAcrossInvalidation);
        assert_eq!(broken(&history), after_the_margin, "{history:?}");
    }
}
