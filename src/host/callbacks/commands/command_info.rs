//! Turns a declaration into the server's description of a command: key specs and `COMMAND DOCS`.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use redis_module::raw::{
    self, RedisModuleCommandArg, RedisModuleCommandInfo, RedisModuleCommandKeySpec,
};

use crate::command::spec::{Arg, ArgType, CommandSpec, KeyAccess, NUMKEYS};
use crate::host::api::string::c_string;

fn key_flags(access: KeyAccess) -> u32 {
    match access {
        KeyAccess::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        KeyAccess::Write => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
        KeyAccess::ReadWrite => key_flags(KeyAccess::Write) | raw::REDISMODULE_CMD_KEY_ACCESS,
    }
}

/// The description points into memory that lasts only while `use_it` runs.
pub fn with_info<R>(spec: &CommandSpec, use_it: impl FnOnce(&RedisModuleCommandInfo) -> R) -> R {
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    let mut parts = Parts::default();
    let args = parts.args(spec.args, None);
    if spec
        .args
        .first()
        .is_some_and(|first| first.name == NUMKEYS.name)
    {
        parts.key_specs.push(routing_key_spec());
    }
    parts.key_specs.push(blank_key_spec());
    use_it(&RedisModuleCommandInfo {
        version: &version,
        summary: parts.string(spec.summary),
        complexity: parts.string(spec.complexity),
        since: ptr::null(),
        history: ptr::null_mut(),
        tips: ptr::null(),
        arity: spec.arity(),
        key_specs: parts.key_specs.as_mut_ptr(),
        args,
    })
}

/// Owns what the description points to. Each list ends with an element of zeros.
#[derive(Default)]
struct Parts {
    strings: Vec<CString>,
    lists: Vec<Vec<RedisModuleCommandArg>>,
    key_specs: Vec<RedisModuleCommandKeySpec>,
}

fn blank_key_spec() -> RedisModuleCommandKeySpec {
    // SAFETY: it holds only integers and raw pointers.
    unsafe { std::mem::zeroed() }
}

/// Has the servers that don't route by counted keys route by the first of them. As `NOT_KEY`, it
/// doesn't list that key a second time.
fn routing_key_spec() -> RedisModuleCommandKeySpec {
    let mut spec = blank_key_spec();
    spec.flags = (raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_NOT_KEY).into();
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = 2;
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.keystep = 1;
    spec
}

impl Parts {
    fn string(&mut self, text: &str) -> *const c_char {
        if text.is_empty() {
            return ptr::null();
        }
        self.strings.push(c_string(text));
        self.strings[self.strings.len() - 1].as_ptr()
    }

    fn args(&mut self, args: &[Arg], parent: Option<&Arg>) -> *mut RedisModuleCommandArg {
        let positions = (1..).zip(args);
        let mut list: Vec<_> = positions
            .map(|(position, arg)| self.arg(arg, position, parent))
            .collect();
        // SAFETY: it holds only integers and raw pointers.
        list.push(unsafe { std::mem::zeroed() });
        let start = list.as_mut_ptr();
        self.lists.push(list);
        start
    }

    fn arg(&mut self, arg: &Arg, position: c_int, parent: Option<&Arg>) -> RedisModuleCommandArg {
        let (mut key_spec_index, mut subargs) = (-1, ptr::null_mut());
        let type_ = match arg.kind {
            ArgType::Key(access) => {
                key_spec_index = self.key_specs.len() as c_int;
                self.key_spec(arg, access, position, parent);
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY
            }
            ArgType::Bytes { .. } => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
            ArgType::Integer { .. } => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
            ArgType::Decimal { .. } => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
            ArgType::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
            ArgType::OneOf(choices) => {
                subargs = self.args(choices, Some(arg));
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF
            }
            ArgType::Block(parts) => {
                subargs = self.args(parts, Some(arg));
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK
            }
        };
        let flag = |flag, is_set| if is_set { flag as c_int } else { 0 };
        RedisModuleCommandArg {
            name: self.string(&arg.name.to_lowercase()),
            type_,
            key_spec_index,
            token: self.string(arg.word),
            summary: self.string(arg.summary),
            since: ptr::null(),
            flags: flag(
                raw::REDISMODULE_CMD_ARG_OPTIONAL,
                arg.optional && parent.is_none(),
            ) | flag(raw::REDISMODULE_CMD_ARG_MULTIPLE, arg.repeats),
            deprecated_since: ptr::null(),
            subargs,
            display_text: ptr::null(),
        }
    }

    fn key_spec(&mut self, arg: &Arg, access: KeyAccess, position: c_int, option: Option<&Arg>) {
        let mut spec = blank_key_spec();
        spec.flags = key_flags(access).into();
        if let Some(option) = option {
            // The parser refuses a call in which the word is also an earlier argument.
            spec.begin_search_type =
                raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
            spec.bs.keyword.keyword = self.string(option.word);
            spec.bs.keyword.startfrom = 2;
        } else {
            spec.begin_search_type =
                raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
            spec.bs.index.pos = position - c_int::from(arg.repeats);
        }
        if arg.repeats {
            // The search began at `numkeys`, and the keys follow it.
            spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
            spec.fk.keynum.firstkey = 1;
            spec.fk.keynum.keystep = 1;
        } else {
            spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
            spec.fk.range.keystep = 1;
        }
        self.key_specs.push(spec);
    }
}
