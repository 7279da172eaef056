//! Keys that hold their stored form, so every step goes through encoding and validation.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::command::server::{CachedEntry, Key, WrongType};
use crate::model::codec::Reader;
use crate::model::entry::{Entry, Settled};
use crate::model::guard::Guard;
use crate::model::lock::Lock;
use crate::model::sequence::Sequence;
use crate::model::stored::{Kind, Object, Stored};
use crate::model::time::{Millis, NEVER};
use crate::model::value::Value;
use crate::node::purges::Purges;
use crate::node::recovery_log::{Epoch, RecoveryLog};

pub type Keyspace = BTreeMap<Vec<u8>, Slot>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    /// `None` for a plain string.
    pub kind: Option<Kind>,
    form: Form,
    value: Vec<u8>,
    pub expires_at: Millis,
    /// As in the host, it catches up with recoveries only when it is looked at.
    epoch: Epoch,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Form {
    header: Vec<u8>,
    tables: Vec<Vec<u8>>,
}

impl Form {
    fn of(stored: &impl Stored) -> Self {
        Self {
            header: stored.header().bytes().into(),
            tables: stored.tables().map(Vec::from).collect(),
        }
    }

    fn decode<T: Stored>(&self) -> T {
        let mut stored = T::from_header(&self.header).expect("what was written can be read");
        for (index, table) in self.tables.iter().enumerate() {
            stored
                .write_table(index, 0, table)
                .expect("it has that table");
        }
        stored
    }
}

impl Slot {
    pub fn plain(value: &[u8]) -> Self {
        Self {
            kind: None,
            form: Form::default(),
            value: value.into(),
            expires_at: NEVER,
            epoch: 0,
        }
    }

    fn of<T: Stored>(stored: &T, value: &[u8], log: &RecoveryLog) -> Self {
        Self {
            kind: Some(T::KIND),
            form: Form::of(stored),
            epoch: log.epoch(),
            ..Self::plain(value)
        }
    }

    /// `None` if it holds another kind.
    pub fn get<T: Stored>(&self, log: &RecoveryLog) -> Option<T> {
        let mut stored = (self.kind == Some(T::KIND)).then(|| self.form.decode())?;
        log.catch_up(&mut stored, self.epoch);
        Some(stored)
    }

    /// As a save or a digest would see it.
    pub fn saved(&self, log: &RecoveryLog, purges: &Purges) -> Self {
        if let Some(mut entry) = self.get::<Entry>(log) {
            purges.seal(&mut entry);
            let value = if entry.has_value() {
                &self.value[..]
            } else {
                &[]
            };
            return Self {
                expires_at: self.expires_at,
                ..Self::of(&entry, value, &RecoveryLog::new())
            };
        }
        let form = match self.kind {
            Some(_) if self.epoch == log.epoch() => Some(self.form.clone()),
            Some(Kind::Guard) => self.get::<Guard>(log).as_ref().map(Form::of),
            Some(Kind::Lock) => self.get::<Lock>(log).as_ref().map(Form::of),
            Some(Kind::Sequence) => self.get::<Sequence>(log).as_ref().map(Form::of),
            Some(Kind::Entry) | None => None,
        };
        Self {
            form: form.unwrap_or_default(),
            epoch: 0,
            ..self.clone()
        }
    }

    /// What the host would set aside when the server removes this key.
    pub fn survivor(&self, log: &RecoveryLog) -> Option<Value> {
        fn of<T: Object>(object: Option<T>) -> Option<Value> {
            object.filter(T::survives_eviction).map(T::into_value)
        }
        match self.kind? {
            Kind::Guard => of(self.get::<Guard>(log)),
            Kind::Entry => self
                .get(log)
                .filter(Entry::survives_eviction)
                .map(Value::Entry),
            Kind::Lock => of(self.get::<Lock>(log)),
            Kind::Sequence => of(self.get::<Sequence>(log)),
        }
    }
}

/// An object that a command may be changing in place.
struct Lent {
    object: Box<dyn Any>,
    form_of: fn(&dyn Any) -> Form,
}

/// Works on a copy of the slot, which it writes back when closed.
pub struct OpenKey<'a> {
    keyspace: &'a RefCell<Keyspace>,
    log: &'a RefCell<RecoveryLog>,
    name: &'a [u8],
    slot: Option<Slot>,
    lent: Option<Lent>,
}

impl<'a> OpenKey<'a> {
    pub fn new(
        keyspace: &'a RefCell<Keyspace>,
        log: &'a RefCell<RecoveryLog>,
        name: &'a [u8],
    ) -> Self {
        Self {
            keyspace,
            log,
            name,
            slot: keyspace.borrow().get(name).cloned(),
            lent: None,
        }
    }

    fn take_back(&mut self) {
        if let (Some(lent), Some(slot)) = (self.lent.take(), &mut self.slot) {
            (slot.form, slot.epoch) = ((lent.form_of)(&*lent.object), self.log.borrow().epoch());
        }
    }

    fn lend<T: Stored>(&mut self, object: T) -> &mut T {
        let lent = self.lent.insert(Lent {
            object: Box::new(object),
            form_of: |object| Form::of(object.downcast_ref::<T>().unwrap()),
        });
        lent.object.downcast_mut().unwrap()
    }
}

impl Key for OpenKey<'_> {
    fn exists(&self) -> bool {
        self.slot.is_some()
    }

    fn get<T: Object>(&mut self) -> Result<Option<&mut T>, WrongType> {
        self.take_back();
        let object = self.slot.as_ref().map(|slot| slot.get(&self.log.borrow()));
        object
            .map(|object| Ok(self.lend(object.ok_or(WrongType)?)))
            .transpose()
    }

    fn put<T: Object>(&mut self, object: T) -> &mut T {
        self.slot = Some(Slot::of(&object, &[], &self.log.borrow()));
        self.lend(object)
    }

    fn reschedule<T: Object>(&mut self) {}

    fn entry(&self) -> Result<Option<CachedEntry<'_>>, WrongType> {
        let Some(slot) = &self.slot else {
            return Ok(None);
        };
        let entry = match slot.kind {
            Some(_) => slot.get(&self.log.borrow()).ok_or(WrongType)?,
            None => Entry::plain(slot.expires_at),
        };
        Ok(Some(CachedEntry {
            entry,
            value: &slot.value,
            plain: slot.kind.is_none(),
        }))
    }

    fn settled_entry(&self) -> Option<(Settled<'_>, &[u8])> {
        let is_current = |slot: &&Slot| {
            slot.kind == Some(Kind::Entry) && slot.epoch == self.log.borrow().epoch()
        };
        let slot = self.slot.as_ref().filter(is_current)?;
        Some((
            Settled::decode(&mut Reader::new(&slot.form.header[1..]))?,
            &slot.value,
        ))
    }

    fn put_entry(&mut self, entry: &Entry, value: &[u8]) {
        self.slot = Some(Slot::of(entry, value, &self.log.borrow()));
    }

    fn put_entry_state(&mut self, entry: &Entry) {
        let old = self.slot.take().expect("the key has a value");
        self.put_entry(entry, &old.value);
    }

    fn expires_at(&self) -> Millis {
        self.slot.as_ref().map_or(NEVER, |slot| slot.expires_at)
    }

    fn expire_at(&mut self, moment: Millis) {
        if let Some(slot) = &mut self.slot {
            slot.expires_at = moment;
        }
    }

    fn mark_popular(&mut self) {}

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
