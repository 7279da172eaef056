//! Takes a module value's `DUMP` payload apart, damages it, and seals it with a valid checksum.
//!
//! A payload is a type byte, the module type's id, fields that each start with an opcode, a zero,
//! the RDB version, and a CRC-64.

use crc::{CRC_64_REDIS, Crc};
use fastrand::Rng;

const MODULE_VALUE: u8 = 7;
const END: u8 = 0;
const NUMBER: u8 = 2;
const STRING: u8 = 5;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
/// The low bits of a type's id are its encoding version.
const VERSION_BITS: u32 = 10;

#[derive(Clone, Debug)]
enum Field {
    Number(u64),
    String(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Payload {
    type_id: u64,
    fields: Vec<Field>,
    rdb_version: [u8; 2],
}

impl Payload {
    pub fn parse(dump: &[u8]) -> Self {
        let mut rest = dump;
        assert_eq!(take(&mut rest, 1), [MODULE_VALUE]);
        let type_id = read_length(&mut rest);
        let next_field = || match take(&mut rest, 1)[0] {
            END => None,
            NUMBER => Some(Field::Number(read_length(&mut rest))),
            STRING => {
                let length = read_length(&mut rest) as usize;
                Some(Field::String(take(&mut rest, length).to_vec()))
            }
            opcode => panic!("unknown opcode {opcode}"),
        };
        let fields = std::iter::from_fn(next_field).collect();
        let rdb_version = take(&mut rest, 2).try_into().unwrap();
        Self {
            type_id,
            fields,
            rdb_version,
        }
    }

    pub fn seal(&self) -> Vec<u8> {
        let mut bytes = vec![MODULE_VALUE];
        write_length(&mut bytes, self.type_id);
        for field in &self.fields {
            let (opcode, number, string) = match field {
                Field::Number(number) => (NUMBER, *number, &[][..]),
                Field::String(string) => (STRING, string.len() as u64, &string[..]),
            };
            bytes.push(opcode);
            write_length(&mut bytes, number);
            bytes.extend(string);
        }
        bytes.push(END);
        self.with_trailer(bytes)
    }

    /// The payload cut off after `length` bytes, wherever that falls.
    pub fn seal_first(&self, length: usize) -> Vec<u8> {
        self.with_trailer(self.seal()[..length].to_vec())
    }

    /// One random change. `donor` supplies parts that are valid elsewhere.
    pub fn mutate(&mut self, donor: &Self, rng: &mut Rng) {
        let gift = rng.choice(&donor.fields).unwrap().clone();
        let count = self.fields.len();
        // The first fields hold the structure, and the others mostly tables.
        let among = if rng.bool() { count.min(2) } else { count };
        let at = rng.usize(..among);
        match (rng.u8(..40), &mut self.fields[at]) {
            (0, _) => self.type_id = donor.type_id,
            (1, _) => self.type_id ^= 1 << rng.u32(..VERSION_BITS),
            (2, _) if count > 1 => _ = self.fields.remove(at),
            (3, _) => self.fields.insert(at, gift),
            (4, field) => *field = gift,
            (_, Field::Number(number)) => *number = odd_number(*number, rng),
            (_, Field::String(bytes)) => mutate_bytes(bytes, rng),
        }
    }

    fn with_trailer(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        const CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
        bytes.extend(self.rdb_version);
        bytes.extend(CRC.checksum(&bytes).to_le_bytes());
        bytes
    }
}

/// A neighbour of `old`, or of a power of two.
pub fn odd_number(old: u64, rng: &mut Rng) -> u64 {
    let base = [old, old, 0, 1 << rng.u32(..64), rng.u64(..)][rng.usize(..5)];
    base.wrapping_add_signed(rng.i64(-2..=2))
}

pub fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut Rng) {
    if bytes.is_empty() {
        return bytes.push(rng.u8(..));
    }
    let at = rng.usize(..bytes.len());
    let span = at..bytes.len().min(at + 8);
    match rng.u8(..12) {
        0..=2 => bytes[at] ^= 1 << rng.u8(..8),
        3..=4 => bytes[at] = odd_number(bytes[at].into(), rng) as u8,
        5 => bytes[at..].fill([0, 0xff, rng.u8(..)][rng.usize(..3)]),
        6 => bytes.truncate(at),
        7 => _ = bytes.remove(at),
        8 => {
            let word = odd_number(0, rng).to_le_bytes();
            bytes[span.clone()].copy_from_slice(&word[..span.len()]);
        }
        9 => _ = bytes.splice(at..at, bytes[span].to_vec()),
        _ => {
            let old = bytes[at..]
                .iter()
                .position(|&byte| byte < 0x80)
                .unwrap_or(0);
            bytes.splice(at..=at + old, leb128(odd_number(0, rng)));
        }
    }
}

fn leb128(number: u64) -> Vec<u8> {
    let groups = std::iter::successors(Some(number), |&rest| (rest >= 0x80).then_some(rest >> 7));
    groups
        .map(|rest| {
            if rest >= 0x80 {
                rest as u8 | 0x80
            } else {
                rest as u8
            }
        })
        .collect()
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> &'a [u8] {
    rest.split_off(..length).expect("a whole payload")
}

fn read_length(rest: &mut &[u8]) -> u64 {
    let first = take(rest, 1)[0];
    let (high, more) = match first {
        0..0x80 => (first & 0x3f, usize::from(first >> 6)),
        LENGTH_32 => (0, 4),
        LENGTH_64 => (0, 8),
        _ => panic!("a compressed string"),
    };
    let bytes = take(rest, more).iter();
    bytes.fold(high.into(), |number, &byte| number << 8 | u64::from(byte))
}

fn write_length(bytes: &mut Vec<u8>, length: u64) {
    bytes.push(LENGTH_64);
    bytes.extend(length.to_be_bytes());
}
