//! Keys that hold their stored form, so every step goes through encoding and validation.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::command::server::{Cached, Key, WrongType};
use crate::model::entry::Entry;
use crate::model::lock::Lock;
use crate::model::sequence::Sequence;
use crate::model::stored::{Kind, Recovery, Stored};
use crate::model::time::{Millis, NEVER};

pub type Keyspace = BTreeMap<Vec<u8>, Slot>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    /// `None` for a plain string.
    pub kind: Option<Kind>,
    head: Vec<u8>,
    body: Vec<u8>,
    pub expires_at: Millis,
}

fn head_of(object: &impl Stored) -> Vec<u8> {
    assert!(object.tables().next().is_none(), "filters aren't simulated");
    object.head().bytes().into()
}

impl Slot {
    pub fn plain(value: &[u8]) -> Self {
        Self {
            kind: None,
            head: Vec::new(),
            body: value.into(),
            expires_at: NEVER,
        }
    }

    fn of<T: Stored>(object: &T, body: &[u8]) -> Self {
        Self {
            kind: Some(T::KIND),
            head: head_of(object),
            ..Self::plain(body)
        }
    }

    /// `None` if it holds another kind.
    pub fn object<T: Stored>(&self) -> Option<T> {
        let decode = || T::from_head(&self.head).expect("what was written can be read");
        (self.kind == Some(T::KIND)).then(decode)
    }

    pub fn recover(&mut self, recovery: &Recovery) {
        self.recover_as::<Entry>(recovery);
        self.recover_as::<Lock>(recovery);
        self.recover_as::<Sequence>(recovery);
    }

    fn recover_as<T: Stored>(&mut self, recovery: &Recovery) {
        if let Some(mut object) = self.object::<T>() {
            object.recover(recovery);
            self.head = head_of(&object);
        }
    }
}

/// An object that a command may be changing in place.
struct Lent {
    object: Box<dyn Any>,
    head_of: fn(&dyn Any) -> Vec<u8>,
}

/// Works on a copy of the slot, which it writes back when closed.
pub struct OpenKey<'a> {
    keyspace: &'a RefCell<Keyspace>,
    name: &'a [u8],
    slot: Option<Slot>,
    lent: Option<Lent>,
}

impl<'a> OpenKey<'a> {
    pub fn new(keyspace: &'a RefCell<Keyspace>, name: &'a [u8]) -> Self {
        Self {
            keyspace,
            name,
            slot: keyspace.borrow().get(name).cloned(),
            lent: None,
        }
    }

    fn take_back(&mut self) {
        if let (Some(lent), Some(slot)) = (self.lent.take(), &mut self.slot) {
            slot.head = (lent.head_of)(&*lent.object);
        }
    }

    fn lend<T: Stored>(&mut self, object: T) -> &mut T {
        let lent = self.lent.insert(Lent {
            object: Box::new(object),
            head_of: |object| head_of(object.downcast_ref::<T>().unwrap()),
        });
        lent.object.downcast_mut().unwrap()
    }
}

impl Key for OpenKey<'_> {
    fn exists(&self) -> bool {
        self.slot.is_some()
    }

    fn get<T: Stored>(&mut self) -> Result<Option<&mut T>, WrongType> {
        self.take_back();
        match self.slot.as_ref().map(Slot::object) {
            Some(object) => Ok(Some(self.lend(object.ok_or(WrongType)?))),
            None => Ok(None),
        }
    }

    fn put<T: Stored>(&mut self, object: T) -> &mut T {
        self.slot = Some(Slot::of(&object, &[]));
        self.lend(object)
    }

    fn reschedule<T: Stored>(&mut self) {}

    fn cached(&self) -> Result<Option<Cached<'_>>, WrongType> {
        let Some(slot) = &self.slot else {
            return Ok(None);
        };
        let entry = match slot.kind {
            Some(_) => slot.object().ok_or(WrongType)?,
            None => Entry::plain(slot.expires_at),
        };
        Ok(Some(Cached {
            entry,
            value: &slot.body,
            plain: slot.kind.is_none(),
        }))
    }

    fn cache(&mut self, entry: &Entry, value: Option<&[u8]>) {
        let present = self.slot.as_ref().map(|slot| &*slot.body);
        let body = value.or(present).filter(|_| entry.has_body());
        self.slot = Some(Slot::of(entry, body.unwrap_or_default()));
    }

    fn expires_at(&self) -> Millis {
        self.slot.as_ref().expect("the key exists").expires_at
    }

    fn expire_at(&mut self, moment: Millis) {
        self.slot.as_mut().expect("the key exists").expires_at = moment;
    }

    fn delete(&mut self) {
        self.slot = None;
    }
}

impl Drop for OpenKey<'_> {
    fn drop(&mut self) {
        self.take_back();
        let mut keyspace = self.keyspace.borrow_mut();
        match self.slot.take() {
            Some(slot) => keyspace.insert(self.name.into(), slot),
            None => keyspace.remove(self.name),
        };
    }
}
