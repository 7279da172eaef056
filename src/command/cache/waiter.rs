//! A parked reader, and its turns at the key.

use std::rc::Rc;

use super::reader::{Asker, Reader};
use crate::command::node::Call;
use crate::command::reply::{Answer, Read, Status};
use crate::command::server::{Key, Server};
use crate::command::waiting::Turn;
use crate::model::bonds::Grant;
use crate::model::guard::Verdict;
use crate::model::place::{ClientId, Name};
use crate::model::time::NEVER;
use crate::model::token::Token;

pub struct WaitingReader {
    pub reader: Reader,
    /// The filter and the item. The filter is in the key's slot, so any waker may open it.
    pub guard: Option<(Name, Name)>,
}

impl WaitingReader {
    /// `value` is the copy that the waiters woken together share.
    pub fn take_turn<S: Server>(
        &self,
        call: &mut Call<S>,
        name: &S::Text,
        client: ClientId,
        value: &mut Option<Rc<[u8]>>,
    ) -> Turn {
        let mut answer = None;
        let keep = |read: &Read<&[u8]>| {
            answer = Some(Read {
                status: read.status,
                value: read
                    .value
                    .map(|bytes| value.get_or_insert_with(|| bytes.into()).clone()),
                number: read.number,
            });
        };
        if call.server.write(name).exists() {
            let verdict = self.check_guard(call);
            let asker = Asker::Waiter(client);
            if let Ok(Some(until)) = self.reader.attempt(call, name, verdict, asker, keep) {
                return Turn::Waits { until };
            }
        }
        let Some(read) = answer else {
            // The key vanished or changed type, and the reader is to ask again at once.
            return Turn::Served(Answer::Read(call.count_busy(call.now())), None);
        };
        let grant = matches!(read.status, Status::Load | Status::Refresh).then(|| Grant {
            place: call.place(name),
            token: read.number as Token,
            owner: None,
        });
        Turn::Served(Answer::Read(read), grant)
    }

    fn check_guard<S: Server>(&self, call: &Call<S>) -> Verdict {
        self.guard.as_ref().map_or(Verdict::Pass, |(filter, item)| {
            let verdict = call.check_guard(&call.server.text(filter), item);
            verdict.unwrap_or(Verdict::Unguarded)
        })
    }

    pub fn give_up<S: Server>(call: &mut Call<S>) -> Answer {
        Answer::Read(call.count_busy(NEVER))
    }
}
