//! Registers each command from its declaration, behind one entry point.

mod command_info;

use std::ffi::c_int;
use std::slice;

use redis_module::raw::{RedisModuleCtx, RedisModuleString};

use super::events::refresh_role;
use crate::command::error::Error;
use crate::command::spec::{Access, CommandSpec};
use crate::command::{self, Command, Visitor};
use crate::host::api::context::Context;
use crate::host::api::panic::catch_panic;
use crate::host::api::string::{ModuleString, c_string};
use crate::host::api::{OK, check};
use crate::host::state::with_state;

const ACL_CATEGORY: &str = "cacheguard";

pub fn register(server: &Context) -> Result<(), String> {
    // SAFETY: the function exists, and the context is valid.
    let has_category = has_api!(RedisModule_AddACLCategory)
        && unsafe {
            api!(RedisModule_AddACLCategory(
                server.raw(),
                c_string(ACL_CATEGORY).as_ptr()
            ))
        } == OK;
    let mut registrar = Registrar {
        server,
        has_category,
        result: Ok(()),
    };
    command::visit_all(&mut registrar);
    registrar.result
}

struct Registrar<'a> {
    server: &'a Context,
    has_category: bool,
    result: Result<(), String>,
}

impl Visitor for Registrar<'_> {
    fn visit<C: Command>(&mut self) {
        if self.result.is_ok() {
            self.result = self.register(&C::SPEC, run::<C>);
        }
    }
}

type Entry = unsafe extern "C" fn(*mut RedisModuleCtx, *mut *mut RedisModuleString, c_int) -> c_int;

impl Registrar<'_> {
    fn register(&self, spec: &CommandSpec, entry: Entry) -> Result<(), String> {
        let (flags, categories) = match spec.access {
            Access::Read => ("readonly fast", "read fast"),
            Access::Write | Access::Grants => ("write fast", "write fast"),
            Access::Blocks => ("write fast blocking", "write fast blocking"),
            // Not `blocking`, which Valkey and ACLs take for a command that waits on a key.
            Access::Broadcasts => ("write fast", "write fast"),
            Access::Allocates => ("write fast deny-oom", "write fast"),
            Access::Node => ("fast", "fast"),
            Access::Admin => ("admin allow-stale deny-script", "admin slow dangerous"),
            Access::Internal => ("write", "write slow dangerous"),
        };
        let flags = c_string(flags);
        let categories =
            if self.has_category && !matches!(spec.access, Access::Admin | Access::Internal) {
                c_string(&format!("{categories} {ACL_CATEGORY}"))
            } else {
                c_string(categories)
            };
        let takes_categories = has_api!(RedisModule_SetCommandACLCategories);
        let (ctx, name) = (self.server.raw(), c_string(spec.name));
        // SAFETY: the context is valid, and the server copies every string. The command that
        // `GetCommand` finds is the one that was just created.
        unsafe {
            check(
                api!(RedisModule_CreateCommand(
                    ctx,
                    name.as_ptr(),
                    Some(entry),
                    flags.as_ptr(),
                    0,
                    0,
                    0
                )),
                spec.name,
            )?;
            let command = api!(RedisModule_GetCommand(ctx, name.as_ptr()));
            check(
                command_info::with_info(spec, |info| {
                    api!(RedisModule_SetCommandInfo(command, info))
                }),
                spec.name,
            )?;
            if takes_categories {
                check(
                    api!(RedisModule_SetCommandACLCategories(
                        command,
                        categories.as_ptr()
                    )),
                    spec.name,
                )?;
            }
        }
        Ok(())
    }
}

/// Borrows the arguments, and turns every error and panic into a reply.
unsafe extern "C" fn run<C: Command>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server lends the context and `argc` strings, the first of them the command's
    // name, for this call. A `&ModuleString` is such a string's pointer.
    let (mut server, args) = unsafe {
        (
            Context::new(ctx),
            slice::from_raw_parts(argv.add(1).cast::<&ModuleString>(), argc as usize - 1),
        )
    };
    server.is_command = true;
    let outcome = catch_panic(|| {
        let outcome = with_state(&server, |ctx| {
            if !matches!(C::SPEC.access, Access::Read | Access::Internal)
                && !ctx.node.is_primary()
                && !server.is_replication()
            {
                refresh_role(ctx);
            }
            command::dispatch::<C, _>(ctx, args)
        });
        outcome.unwrap_or(Err(Error::Reentered))
    });
    if let Err(error) = outcome.unwrap_or(Err(Error::Panicked)) {
        server.fail(&error);
    }
    OK
}
