//! [`MpiTracker`] follows the communicators and requests of one process, to say which message each of its
//! MPI calls sent or received.
//!
//! The result is a *note* on the call's timed interval. The two ends of a message get the same peer, tag,
//! communicator and number, by which a viewer draws the arrow between them.

use kymo_abi::mpi::MpiStarted;
use kymo_abi::runtime::{CallInfo, Operation};
use kymo_store::{
    Gap, Nanos, Note, PartWriter, PeerMessage, SyncChannel, SyncPointSelector, TimeRange,
};
use rustc_hash::FxHashMap;

use super::communicators::{Communicator, Communicators, WORLD_ID};
use super::routes::{MAX_ENTRIES, Posting, Route, RouteKey, Routes, series_of};
use crate::rings::handler::{CallTimes, CallTracker};

/// A non-blocking or persistent operation, from its creation until it is done or freed.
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
    let peer = communicator.world_rank(message.peer)?;
    let tag = u32::try_from(message.tag).ok()?;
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

/// The call that is being followed, and the recording that it goes to.
struct CallContext<'a> {
    times: CallTimes,
    part: &'a mut PartWriter,
}

impl CallContext<'_> {
    fn start_and_end(&self) -> TimeRange {
        TimeRange {
            from: Nanos(self.times.start),
            to: Nanos(self.times.end),
        }
    }
}

/// The state of MPI in one process.
#[derive(Default)]
pub struct MpiTracker {
    /// The process's rank and its world, once MPI has started.
    started: Option<MpiStarted>,
    pub communicators: Communicators,
    /// The open requests, by their handles.
    requests: FxHashMap<u64, Request>,
    posted_receives: u64,
    routes: Routes,
    /// The times of messages and collectives, by which the clocks of different hosts are aligned.
    sync_points: SyncPointSelector,
    has_reported_overflow: bool,
    has_reported_missing_status: bool,
}

impl CallTracker for MpiTracker {
    #[inline(always)]
    fn is_funneled(&self) -> bool {
        self.started.is_some_and(|started| started.is_threaded == 0)
    }

    #[inline(always)]
    fn track(&mut self, detail: CallInfo, times: CallTimes, part: &mut PartWriter) -> Option<Note> {
        let call = CallContext { times, part };
        // Plain messages in the world are the most frequent calls, and need no lookup of a handle.
        if matches!(detail.operation, Operation::Send | Operation::Receive)
            && self
                .started
                .is_some_and(|started| started.world == detail.communicator)
        {
            let key = RouteKey {
                is_sent: detail.operation == Operation::Send,
                peer: u32::try_from(detail.peer).ok()?,
                tag: detail.tag as u32,
                communicator: WORLD_ID,
            };
            return self.transmit(key, detail.bytes, Numbering::NEXT, call);
        }
        self.track_any(detail, call)
    }
}

impl MpiTracker {
    /// Hears that MPI has started.
    pub fn start(&mut self, started: MpiStarted) {
        self.started = Some(started);
        self.communicators.add_world(started.world);
    }

    /// Stores the last times for the alignment of clocks, when the program has ended.
    pub fn finish(mut self, part: &mut PartWriter) {
        self.sync_points.finish(part);
    }

    fn track_any(&mut self, detail: CallInfo, call: CallContext) -> Option<Note> {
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
                let &Communicator { id, is_inter, .. } = self.communicators.get(communicator)?;
                // Only a collective that no rank can leave before all have come says anything of their clocks.
                let is_barrier = detail.tag == 1;
                if is_barrier && !is_inter {
                    self.sync_points.add(
                        SyncChannel::Communicator(id),
                        call.start_and_end(),
                        call.part,
                    );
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
                let size = self.started?.size as u32;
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
            && !std::mem::replace(&mut self.has_reported_missing_status, true)
        {
            part.add_gap(Gap::new(
                "mpi_status_missing",
                "This MPI does not say what MPI_Isendrecv has received, so such a receive counts \
                 as its whole buffer, and one with a wildcard is not tied to its send. For exact \
                 figures, use MPI_Isend and MPI_Irecv",
            ));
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
        let rank = self.started?.rank as u32;
        self.routes.find(key?, rank, &mut self.sync_points)
    }

    /// Numbers a message that has been sent or received, and returns its note.
    #[inline(always)]
    fn transmit(
        &mut self,
        key: RouteKey,
        bytes: u64,
        numbering: Numbering,
        call: CallContext,
    ) -> Option<Note> {
        let rank = self.started?.rank as u32;
        let number_earlier = |posting: Posting, number| {
            // The program may have freed that request, and got its handle again.
            if let Some(request) = self.requests.get_mut(&posting.request)
                && request.order == Some(posting.order)
            {
                request.number = Some(number);
            }
        };
        let (number, series) = match (
            self.routes.find(key, rank, &mut self.sync_points),
            numbering,
        ) {
            (Some(route), Numbering::Known(number)) => (number, route.series),
            (Some(route), Numbering::After(order)) => {
                (route.next_number(order, number_earlier), route.series)
            }
            (None, _) => {
                self.overflow(call.part);
                (0, series_of(key, rank, &mut self.sync_points))
            }
        };
        if let Some(id) = series {
            self.sync_points.add_to(id, call.start_and_end(), call.part);
        }
        let RouteKey {
            is_sent,
            peer,
            tag,
            communicator,
        } = key;
        let message = PeerMessage {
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
        if !std::mem::replace(&mut self.has_reported_overflow, true) {
            let text = format!(
                "Some MPI messages are not tied to their peers, as a rank has over {MAX_ENTRIES} \
                 open requests, or pairs of peer and tag. Record a shorter window"
            );
            part.add_gap(Gap::new("too_many_mpi_requests", text));
        }
    }
}
