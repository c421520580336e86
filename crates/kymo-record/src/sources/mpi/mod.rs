//! Follows a process's communicators and requests, to say which message each call sent or received.

pub(crate) mod communicators;
pub(crate) mod routes;
pub(crate) mod static_search;

use crate::sources::mpi::communicators::Communicator;
use crate::sources::mpi::communicators::Communicators;
use crate::sources::mpi::routes::Posting;
use crate::sources::mpi::routes::Route;
use crate::sources::mpi::routes::RouteKey;
use crate::sources::mpi::routes::Routes;
use kymo_abi::runtime::{CallInfo, Operation};
use kymo_store::{Channel, Meetings, Note, PartWriter, Transmission};
use rustc_hash::FxHashMap;

/// A program may use each tag once, and may never complete its requests.
const MAX_ENTRIES: usize = 1 << 19;

struct Request {
    communicator: Communicator,
    /// What the call that made the request said of it.
    made: CallInfo,
    /// A receive's place among those posted, while it is active.
    order: Option<u64>,
    /// The number of its message, if that is known before the request completes.
    number: Option<u64>,
}

impl Request {
    fn is_partitioned(&self) -> bool {
        matches!(
            self.made.operation,
            Operation::PreparePartitionedSend | Operation::PreparePartitionedReceive
        )
    }

    fn is_send(&self) -> bool {
        matches!(
            self.made.operation,
            Operation::PrepareSend | Operation::PreparePartitionedSend
        )
    }

    /// The route that the request names, unless it has a wildcard.
    #[inline(always)]
    fn route(&self) -> Option<RouteKey> {
        route_of(&self.communicator, self.made, self.is_send())
    }
}

#[inline(always)]
fn route_of(communicator: &Communicator, message: CallInfo, is_sent: bool) -> Option<RouteKey> {
    let (peer, tag) = (
        communicator.world_rank(message.peer)?,
        u32::try_from(message.tag).ok()?,
    );
    Some(RouteKey {
        is_sent,
        peer,
        tag,
        communicator: communicator.id,
    })
}

/// The note for a message that has no route. One to another world, as after a spawn, keeps its size.
fn without_route(message: CallInfo) -> Option<Note> {
    (message.peer >= 0).then_some(Note::Bytes(message.bytes))
}

/// How a message gets its number.
#[derive(Clone, Copy)]
enum Numbering {
    Known(u64),
    /// The message is the next on its route, after those of the receives that were posted before this order.
    After(u64),
}

impl Numbering {
    /// For a send or a blocking receive, which come after all that has been posted.
    const NEXT: Self = Self::After(u64::MAX);
}

/// The start and end of the call that a detail is about, and the part that it goes to.
struct CallContext<'a> {
    times: [u64; 2],
    part: &'a mut PartWriter,
}

#[derive(Default)]
pub struct Mpi {
    /// The process's rank, and the number of ranks.
    pub place: Option<[u32; 2]>,
    /// Whether only one thread calls MPI, so that its ring can be read without regard to others.
    pub is_funneled: bool,
    /// The handle of the world.
    world: Option<u64>,
    pub communicators: Communicators,
    requests: FxHashMap<u64, Request>,
    posted_receives: u64,
    routes: Routes,
    has_overflowed: bool,
    lacks_statuses: bool,
    pub meetings: Meetings,
}

impl Mpi {
    pub fn start(&mut self, [world, rank, size, is_threaded]: [u64; 4]) {
        (self.place, self.is_funneled) = (Some([rank as u32, size as u32]), is_threaded == 0);
        self.world = Some(world);
        self.communicators.add_world(world);
    }

    /// Follows what a call has done, and returns the note for its region. `times` are the call's.
    #[inline(always)]
    pub fn take(
        &mut self,
        detail: CallInfo,
        times: [u64; 2],
        part: &mut PartWriter,
    ) -> Option<Note> {
        let call = CallContext { times, part };
        if matches!(detail.operation, Operation::Send | Operation::Receive)
            && self.world == Some(detail.communicator)
        {
            let (is_sent, peer) = (
                detail.operation == Operation::Send,
                u32::try_from(detail.peer).ok()?,
            );
            let key = RouteKey {
                is_sent,
                peer,
                tag: detail.tag as u32,
                communicator: 0,
            };
            return self.transmit(key, detail.bytes, Numbering::NEXT, call);
        }
        self.take_any(detail, call)
    }

    fn take_any(&mut self, detail: CallInfo, call: CallContext) -> Option<Note> {
        let CallInfo {
            operation,
            communicator,
            request,
            bytes,
            ..
        } = detail;
        match operation {
            Operation::Send | Operation::Receive => {
                let communicator = self.communicators.get(communicator)?;
                return match route_of(communicator, detail, operation == Operation::Send) {
                    Some(key) => self.transmit(key, bytes, Numbering::NEXT, call),
                    None => without_route(detail),
                };
            }
            Operation::Put | Operation::Get => {
                let peer = self
                    .communicators
                    .get(communicator)?
                    .world_rank(detail.peer)?;
                return Some(Note::Access {
                    is_write: operation == Operation::Put,
                    peer,
                    bytes,
                });
            }
            Operation::Collective => {
                let &Communicator { id, is_between, .. } = self.communicators.get(communicator)?;
                if detail.tag == 1 && !is_between {
                    self.meetings
                        .add(Channel::Communicator(id), call.times, call.part);
                }
                return Some(Note::Collective {
                    communicator: id,
                    bytes,
                });
            }
            Operation::Start => return self.start_request(request, call),
            Operation::Complete => return self.complete(detail, call),
            Operation::Post
            | Operation::PostWithoutStatus
            | Operation::PrepareSend
            | Operation::PrepareReceive
            | Operation::PreparePartitionedSend
            | Operation::PreparePartitionedReceive
            | Operation::PrepareCollective => self.add_request(detail, call.part),
            Operation::Cancel => self.cancel(request),
            Operation::Free => _ = self.requests.remove(&request),
            Operation::Window => self.communicators.add_window(request, communicator),
            Operation::Duplicate => {
                let [_, size] = self.place?;
                self.communicators
                    .add_duplicate(request, communicator, size);
            }
            Operation::Bytes | Operation::Polls | Operation::Wait => {}
        }
        None
    }

    fn add_request(&mut self, made: CallInfo, part: &mut PartWriter) {
        if self.requests.len() >= MAX_ENTRIES {
            return self.overflow(part);
        }
        let Some(communicator) = self.communicators.get(made.communicator).cloned() else {
            return;
        };
        let mut request = Request {
            communicator,
            made,
            order: None,
            number: None,
        };
        if request.is_partitioned() {
            request.number = self
                .route(request.route())
                .map(Route::add_partitioned_request);
        } else if matches!(
            made.operation,
            Operation::Post | Operation::PostWithoutStatus
        ) {
            request.order = Some(self.post(made.request, request.route()));
        }
        self.requests.insert(made.request, request);
        if made.operation == Operation::PostWithoutStatus
            && !std::mem::replace(&mut self.lacks_statuses, true)
        {
            part.gap(
                "This MPI does not say what MPI_Isendrecv has received, so such a receive counts as its whole \
                 buffer, and one with a wildcard is not tied to its send. For exact figures, use MPI_Isend and MPI_Irecv"
                    .into(),
            );
        }
    }

    /// Returns the receive's place among all that have been posted.
    #[inline(always)]
    fn post(&mut self, request: u64, key: Option<RouteKey>) -> u64 {
        self.posted_receives += 1;
        let order = self.posted_receives;
        if let Some(route) = self.route(key) {
            route.post(Posting { order, request });
        }
        order
    }

    fn cancel(&mut self, request: u64) {
        if let Some(cancelled) = self.requests.get(&request)
            && let Some(order) = cancelled.order
            && let Some(route) = self.route(cancelled.route())
        {
            route.withdraw(Posting { order, request });
        }
    }

    fn start_request(&mut self, handle: u64, call: CallContext) -> Option<Note> {
        let request = self.requests.get_mut(&handle)?;
        let (made, key) = (request.made, request.route());
        if made.operation == Operation::PrepareCollective {
            let communicator = request.communicator.id;
            return Some(Note::Collective {
                communicator,
                bytes: made.bytes,
            });
        }
        let is_partitioned = request.is_partitioned();
        request.number = request
            .number
            .filter(|_| is_partitioned)
            .map(|last| last + 1);
        if request.is_send() {
            let Some(key) = key else {
                return without_route(made);
            };
            let numbering = request.number.map_or(Numbering::NEXT, Numbering::Known);
            return self.transmit(key, made.bytes, numbering, call);
        }
        // A partitioned receive takes none of its route's plain messages.
        let order = self.post(handle, key.filter(|_| !is_partitioned));
        self.requests.get_mut(&handle)?.order = Some(order);
        None
    }

    /// Ends a request. `status` has the request, and its message if it is a receive.
    fn complete(&mut self, status: CallInfo, call: CallContext) -> Option<Note> {
        let request = self.requests.get_mut(&status.request)?;
        let order = request.order.take()?;
        let numbering = request
            .number
            .map_or(Numbering::After(order), Numbering::Known);
        let operation = request.made.operation;
        let message = if operation == Operation::PostWithoutStatus {
            request.made
        } else {
            status
        };
        let key = route_of(&request.communicator, message, false);
        if matches!(operation, Operation::Post | Operation::PostWithoutStatus) {
            self.requests.remove(&status.request);
        }
        match key {
            Some(key) => self.transmit(key, message.bytes, numbering, call),
            None => without_route(message),
        }
    }

    /// The route of `key`. `None` for a wildcard, or if there is no room, which the message itself will report.
    #[inline(always)]
    fn route(&mut self, key: Option<RouteKey>) -> Option<&mut Route> {
        let (key, [rank, _]) = (key?, self.place?);
        self.routes.find(key, rank, &mut self.meetings)
    }

    #[inline(always)]
    fn transmit(
        &mut self,
        key: RouteKey,
        bytes: u64,
        numbering: Numbering,
        call: CallContext,
    ) -> Option<Note> {
        let [rank, _] = self.place?;
        let number_earlier = |posting: Posting, number| {
            // The program may have freed that request, and got its handle again.
            if let Some(request) = self.requests.get_mut(&posting.request)
                && request.order == Some(posting.order)
            {
                request.number = Some(number);
            }
        };
        let (number, series) = match (self.routes.find(key, rank, &mut self.meetings), numbering) {
            (Some(route), Numbering::Known(number)) => (number, route.series),
            (Some(route), Numbering::After(order)) => {
                (route.next_number(order, number_earlier), route.series)
            }
            (None, _) => {
                self.overflow(call.part);
                (
                    0,
                    crate::sources::mpi::routes::series_of(key, rank, &mut self.meetings),
                )
            }
        };
        if let Some(id) = series {
            self.meetings.add_to(id, call.times, call.part);
        }
        let RouteKey {
            is_sent,
            peer,
            tag,
            communicator,
        } = key;
        let message = Transmission {
            peer,
            tag,
            communicator,
            bytes,
            number,
        };
        Some(if is_sent {
            Note::Send(message)
        } else {
            Note::Receive(message)
        })
    }

    #[cold]
    fn overflow(&mut self, part: &mut PartWriter) {
        if !std::mem::replace(&mut self.has_overflowed, true) {
            part.gap(format!("Some MPI messages are not tied to their peers, as a rank has over {MAX_ENTRIES} open requests, or pairs of peer and tag. Record a shorter window"));
        }
    }
}
