//! Forwards an MPI call, and records what it has sent, received or made.

use kymo_abi::mpi::CommunicatorOrigin;
use kymo_abi::runtime::{CallInfo, Operation};

use super::abi::{Abi, Handle, Status};
use super::arguments::{count, int_at};
use super::collectives::Amount;
use super::shape::Shape;
use super::{abi, collectives, communicators, requests, world};
use crate::loader::elf::Module;
use crate::runtimes::call::Call;

/// The arguments of `MPI_Improbe`.
const PROBE_COMMUNICATOR: u8 = 2;
const PROBE_FLAG: u8 = 3;
const PROBE_STATUS: u8 = 5;

/// Whether a function that `module` defines can be wrapped. The wrappers serve one MPI, and would
/// misread the handles of a second one. A tool that passes calls on is no MPI of its own.
pub fn can_wrap(module: &Module) -> bool {
    abi::prepare().is_some_and(|abi| {
        module
            .defines(b"PMPI_Group_size", None)
            .is_none_or(|own| own == abi.group_size as usize)
    })
}

/// The handle that an argument points to.
///
/// # Safety
/// That argument is null, or has a handle of this index.
unsafe fn pointee(call: &Call, abi: &Abi, argument: u8, index: usize) -> Handle {
    if call.word(argument) == 0 {
        0
    } else {
        // SAFETY: the caller's promise.
        unsafe { abi.handle_in(call.word(argument), index) }
    }
}

/// # Safety
/// That argument is a valid communicator.
#[inline(always)]
unsafe fn communicator_in(call: &Call, abi: &Abi, argument: u8) -> Handle {
    // SAFETY: the caller's promise.
    unsafe { communicators::known(abi, abi.handle(call.word(argument))) }
}

/// The size of a buffer whose count is that argument.
///
/// # Safety
/// The next argument is a valid datatype.
#[inline(always)]
unsafe fn bytes(call: &Call, abi: &Abi, argument: u8) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { abi.bytes(count(call, argument), abi.handle(call.word(argument + 1))) }
}

/// # Safety
/// `call` is the program's call of an MPI function with this shape.
#[inline(always)]
pub unsafe fn run(call: &mut Call, shape: Shape) -> usize {
    // SAFETY: the shape says which arguments are handles and pointers, which the standard makes
    // the program provide. A replaced status outlives the call.
    unsafe {
        let Some(abi) = abi::get() else {
            return call.forward();
        };
        // A message's latency is what is noticed first.
        if let Shape::Send = shape {
            return call.run(
                #[inline(always)]
                |call, result| {
                    if result as i32 == 0 {
                        call.tell(message(call, abi, Operation::Send, 5))
                    }
                },
            );
        }
        let mut own_status = Status::default();
        let status = match shape {
            Shape::Complete { which, is_poll } => {
                return requests::complete(call, abi, which, is_poll);
            }
            Shape::Receive { status, .. } => Some(status),
            Shape::MatchingProbe => Some(PROBE_STATUS),
            _ => None,
        };
        if let Some(status) = status.filter(|status| abi.ignores_status(call.word(*status))) {
            call.replace(status, &raw mut own_status as usize);
        }
        // Calls that free something overwrite its handle.
        let subject = match shape {
            Shape::OnRequest(_) | Shape::FreeCommunicator | Shape::CloseSession => {
                pointee(call, abi, 0, 0)
            }
            _ => 0,
        };
        // Other threads must stop asking a session for the world before it ends.
        if let Shape::CloseSession = shape {
            world::close_session(subject);
        }
        let describe = |call: &Call, result: usize| {
            if result as i32 == 0 {
                describe(call, abi, shape, subject)
            }
        };
        let flag = match shape {
            Shape::MatchingProbe => PROBE_FLAG,
            Shape::Test { flag } => flag,
            _ => return call.run(describe),
        };
        call.poll(
            |call, result| result as i32 != 0 || int_at(call.word(flag), 0) != 0,
            describe,
        )
    }
}

/// The message that the first five arguments describe.
///
/// # Safety
/// MPI has accepted `call`, which has those arguments and that communicator.
#[inline(always)]
unsafe fn message(call: &Call, abi: &Abi, operation: Operation, communicator: u8) -> CallInfo {
    // SAFETY: the caller's promise.
    unsafe {
        CallInfo {
            peer: call.int(3),
            tag: call.int(4),
            communicator: communicator_in(call, abi, communicator),
            bytes: bytes(call, abi, 1),
            ..CallInfo::of(operation)
        }
    }
}

/// # Safety
/// MPI has accepted `call`, which has that communicator and has filled that status.
#[inline(always)]
unsafe fn received(call: &Call, abi: &Abi, communicator: u8, status: u8) -> CallInfo {
    // SAFETY: the caller's promise.
    unsafe {
        CallInfo {
            communicator: communicator_in(call, abi, communicator),
            ..abi.message_in(call.word(status), 0, Operation::Receive)
        }
    }
}

/// `subject` is the handle that the first argument pointed to before the call, where it is one.
///
/// # Safety
/// MPI has accepted `call`, which has this shape.
#[inline(always)]
unsafe fn describe(call: &Call, abi: &Abi, shape: Shape, subject: Handle) {
    // SAFETY: each case reads only the arguments that its shape names.
    unsafe {
        let about = |operation, request| {
            call.tell(CallInfo {
                request,
                ..CallInfo::of(operation)
            })
        };
        let handle_at = |argument| pointee(call, abi, argument, 0);
        match shape {
            Shape::Init => world::initialise(abi),
            Shape::Finalize => world::finalise(),
            Shape::OpenSession => world::open_session(abi, handle_at(2)),
            Shape::Request(operation) => call.tell(CallInfo {
                request: handle_at(6),
                ..message(call, abi, operation, 5)
            }),
            Shape::Partitioned(operation) => {
                // The count of a partition is an `MPI_Count`, although the name has no `_c`.
                let elements = (call.word(2) as i64).saturating_mul(call.int(1).into());
                call.tell(CallInfo {
                    operation,
                    peer: call.int(4),
                    tag: call.int(5),
                    communicator: communicator_in(call, abi, 6),
                    bytes: abi.bytes(elements, abi.handle(call.word(3))),
                    request: handle_at(8),
                });
            }
            Shape::Receive {
                also_sends,
                communicator,
                status,
            } => {
                if also_sends {
                    call.tell(message(call, abi, Operation::Send, communicator));
                }
                call.tell(received(call, abi, communicator, status));
            }
            Shape::Exchange {
                receive_count,
                communicator,
            } => {
                let sent = message(call, abi, Operation::Send, communicator);
                call.tell(sent);
                call.tell(CallInfo {
                    operation: if abi.has_isendrecv_status {
                        Operation::Post
                    } else {
                        Operation::PostWithoutStatus
                    },
                    peer: call.int(communicator - 2),
                    tag: call.int(communicator - 1),
                    communicator: sent.communicator,
                    bytes: bytes(call, abi, receive_count),
                    request: handle_at(communicator + 1),
                });
            }
            Shape::MatchingProbe => {
                call.tell(received(call, abi, PROBE_COMMUNICATOR, PROBE_STATUS))
            }
            Shape::OnRequest(operation) => about(operation, subject),
            Shape::StartAll => {
                for index in 0..call.int(0).max(0) as usize {
                    about(Operation::Start, pointee(call, abi, 1, index));
                }
            }
            Shape::Collective {
                amount,
                communicator: argument,
                synchronises,
            } => {
                let communicator = communicator_in(call, abi, argument);
                let bytes = collectives::bytes(call, abi, amount, communicator);
                let tag = (synchronises && (bytes > 0 || amount == Amount::None)).into();
                let (operation, request) = if call.mpi_form().is_persistent {
                    (Operation::PrepareCollective, handle_at(argument + 2))
                } else {
                    (Operation::Collective, 0)
                };
                call.tell(CallInfo {
                    tag,
                    communicator,
                    bytes,
                    request,
                    ..CallInfo::of(operation)
                });
            }
            Shape::MakeCommunicator { made } => {
                communicators::announce(abi, handle_at(made), CommunicatorOrigin::Created)
            }
            Shape::StartDuplicate { made } => call.tell(CallInfo {
                communicator: communicator_in(call, abi, 0),
                request: handle_at(made),
                ..CallInfo::of(Operation::Duplicate)
            }),
            Shape::FreeCommunicator => communicators::forget(subject),
            Shape::MakeWindow { communicator, made } => call.tell(CallInfo {
                communicator: communicator_in(call, abi, communicator),
                request: handle_at(made),
                ..CallInfo::of(Operation::Window)
            }),
            Shape::Access {
                operation,
                count: argument,
                datatype,
                target,
                window,
            } => {
                let elements = argument.map_or(1, |argument| count(call, argument));
                call.tell(CallInfo {
                    peer: call.int(target),
                    communicator: abi.handle(call.word(window)),
                    bytes: abi.bytes(elements, abi.handle(call.word(datatype))),
                    ..CallInfo::of(operation)
                });
            }
            Shape::File { count } => call.tell(CallInfo {
                bytes: bytes(call, abi, count),
                ..CallInfo::of(Operation::Bytes)
            }),
            Shape::Send | Shape::CloseSession | Shape::Test { .. } | Shape::Complete { .. } => {}
        }
    }
}
