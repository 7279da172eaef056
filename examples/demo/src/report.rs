//! A scene's figures, side by side, and the promises that they must keep.

use std::fmt::Display;

use crate::crowd::Outcome;

pub struct Report {
    pub story: String,
    /// What cacheguard promises beyond right answers, and whether it held.
    pub promises: Vec<(String, bool)>,
    pub plain: Outcome,
    pub guarded: Outcome,
}

impl Report {
    /// Returns whether every promise was kept.
    pub fn print(mut self) -> bool {
        println!("\n{}\n", self.story);
        print_row("", ["plain cache-aside", "cacheguard"]);
        let sides = [&self.plain, &self.guarded];
        print_row("database queries", sides.map(|side| side.queries));
        print_row("most at once", sides.map(|side| side.most_at_once));
        let in_ms = |side: &Outcome| format!("{:.1} ms", side.p99.as_secs_f64() * 1e3);
        print_row("p99 latency", sides.map(in_ms));
        print_row("wrong answers", sides.map(|side| side.wrong));
        println!();
        (self.promises).push(("no wrong answer".into(), self.guarded.wrong == 0));
        for (promise, kept) in &self.promises {
            println!("  {}: {promise}", if *kept { "kept" } else { "BROKEN" });
        }
        self.promises.iter().all(|&(_, kept)| kept)
    }
}

fn print_row(label: &str, [plain, guarded]: [impl Display; 2]) {
    println!("  {label:<18}{plain:>18}{guarded:>14}");
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_broken_promise_or_a_wrong_answer_fails_the_scene() {
        let outcome = |wrong| Outcome {
            queries: 1,
            most_at_once: 1,
            p99: Duration::ZERO,
            wrong,
        };
        for (kept, wrong, passes) in [(true, 0, true), (false, 0, false), (true, 1, false)] {
            let report = Report {
                story: String::new(),
                promises: vec![("one query".into(), kept)],
                plain: outcome(7),
                guarded: outcome(wrong),
            };
            assert_eq!(report.print(), passes);
        }
    }
}
