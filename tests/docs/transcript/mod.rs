//! Replays a page's `redis` blocks: `> COMMAND`, then the reply as `redis-cli` prints it.
//!
//! - A number of 16 digits is a token. It stands for the real one wherever it comes again.
//! - `  # comment` may end a line. If it has the word `varies`, so may the line's numbers.
//! - `...` skips the rest of a reply, and `# 200 ms later` waits.
//! - `B> COMMAND` uses the connection named `B`.

mod printed;
mod tokens;

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use testkit::Server;
use tokens::Tokens;

enum Step<'a> {
    Wait(Duration),
    Call(Call<'a>),
}

struct Call<'a> {
    connection: &'a str,
    command: &'a str,
    reply: Vec<&'a str>,
}

/// The error describes the first reply that differs.
pub fn replay(page: &str, server: &Server) -> Result<(), String> {
    let mut clients = HashMap::new();
    let mut tokens = Tokens::default();
    for step in parse(&redis_blocks(page))? {
        match step {
            Step::Wait(time) => sleep(time),
            Step::Call(Call {
                connection,
                command,
                reply,
            }) => {
                let client = clients.entry(connection).or_insert_with(|| server.client());
                let real = printed::lines(command, &client.call(tokens.put_in(command)));
                if !agrees(&reply, &real, &mut tokens) {
                    let (reply, real) = (reply.join("\n"), real.join("\n"));
                    return Err(format!("> {command}\n{reply}\nbut the server says\n{real}"));
                }
            }
        }
    }
    Ok(())
}

fn redis_blocks(page: &str) -> String {
    let mut blocks = String::new();
    let mut inside = false;
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(tag))) => inside = &*tag == "redis",
            Event::Text(lines) if inside => blocks += &lines,
            _ => inside = false,
        }
    }
    blocks
}

fn parse(blocks: &str) -> Result<Vec<Step<'_>>, String> {
    let mut steps = Vec::new();
    for line in blocks.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(comment) = line.strip_prefix('#') {
            steps.extend(wait(comment).map(Step::Wait));
        } else if let Some(call) = call(line) {
            steps.push(Step::Call(call));
        } else if let Some(Step::Call(call)) = steps.last_mut() {
            call.reply.push(line);
        } else {
            return Err(format!("a reply without a `> COMMAND`: {line}"));
        }
    }
    Ok(steps)
}

fn wait(comment: &str) -> Option<Duration> {
    let (ms, _) = comment.trim().split_once(" ms later")?;
    ms.replace(',', "").parse().ok().map(Duration::from_millis)
}

fn call(line: &str) -> Option<Call<'_>> {
    let (connection, command) = split_comment(line).0.split_once("> ")?;
    let reply = Vec::new();
    (!connection.contains([' ', '"'])).then_some(Call {
        connection,
        command,
        reply,
    })
}

fn split_comment(line: &str) -> (&str, &str) {
    let (text, comment) = line.split_once("  #").unwrap_or((line, ""));
    (text.trim_end(), comment)
}

fn agrees(written: &[&str], real: &[String], tokens: &mut Tokens) -> bool {
    let mut real = real.iter();
    for (line, comment) in written.iter().map(|line| split_comment(line)) {
        let varies = comment.contains("varies");
        match real.next() {
            Some(_) if line.trim() == "..." => return true,
            Some(real) if tokens.same_line(line.trim(), real.trim(), varies) => {}
            _ => return false,
        }
    }
    real.next().is_none()
}
