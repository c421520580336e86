//! Follows a process's communicators and requests, to say which message each call sent or received.

use std::rc::Rc;

use indexmap::IndexMap;
use kymo_abi::runtime::{Birth, Deed, Detail};
use kymo_store::{Channel, Meetings, Note, PartWriter, SeriesId, Transmission, fingerprint};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A program may use each tag once, and may never complete its requests.
const MAX_ENTRIES: usize = 1 << 19;

#[derive(Clone)]
struct Communicator {
    id: u32,
    /// The world's rank for each of its own, unless it is the world.
    ranks: Option<Rc<[i32]>>,
    is_between: bool,
}

impl Communicator {
    fn world_rank(&self, peer: i32) -> Option<u32> {
        let own = u32::try_from(peer).ok()?;
        self.ranks.as_ref().map_or(Some(own), |ranks| u32::try_from(*ranks.get(own as usize)?).ok())
    }
}

struct Request {
    communicator: Communicator,
    /// The message of a persistent send.
    message: Option<Detail>,
    is_persistent: bool,
    is_active: bool,
}

/// The messages with one direction, peer, tag and communicator.
struct Route {
    count: u64,
    series: Option<SeriesId>,
}

#[derive(Default)]
pub struct Mpi {
    /// Its rank, and the number of ranks.
    pub place: Option<[u32; 2]>,
    /// Whether only one thread calls MPI, so that its ring can be read without regard to others.
    pub is_funneled: bool,
    /// The handle of the world.
    world: Option<u64>,
    /// By handle. Windows stand here too.
    communicators: FxHashMap<u64, Communicator>,
    /// How many have been made of each group.
    made: FxHashMap<u64, u64>,
    arriving: Vec<i32>,
    requests: FxHashMap<u64, Request>,
    routes: IndexMap<u128, Route, FxBuildHasher>,
    /// The index of the last route in each direction, which messages in quick succession share.
    recent_routes: [usize; 2],
    has_overflowed: bool,
    pub meetings: Meetings,
}

impl Mpi {
    pub fn start(&mut self, [world, rank, size, is_threaded]: [u64; 4]) {
        (self.place, self.is_funneled) = (Some([rank as u32, size as u32]), is_threaded == 0);
        self.world = Some(world);
        self.communicators.insert(world, Communicator { id: 0, ranks: None, is_between: false });
    }

    pub fn describe(
        &mut self,
        [handle, birth, size, first]: [u64; 4],
        ranks: &[[u8; 4]],
    ) -> Option<()> {
        self.arriving.truncate(first as usize);
        self.arriving.extend(ranks.iter().map(|it| i32::from_le_bytes(*it)));
        (self.arriving.len() as u64 == size).then_some(())?;
        let (birth, ranks) =
            (Birth::from_wire(birth as u32)?, Some(Rc::from(std::mem::take(&mut self.arriving))));
        if birth == Birth::Found
            && self.communicators.get(&handle).is_some_and(|it| it.ranks == ranks)
        {
            return None;
        }
        let group = fingerprint(&Vec::from_iter(
            ranks.iter().flat_map(|it| it.iter()).map(|it| *it as u64),
        ));
        // The ranks of a group make its communicators in one order.
        let words = match birth {
            Birth::Made => [group, *self.made.entry(group).and_modify(|it| *it += 1).or_insert(1)],
            Birth::Found => [group, 0],
            Birth::Between => [0, 0],
        };
        let id = (fingerprint(&words) as u32).max(1);
        self.communicators
            .insert(handle, Communicator { id, ranks, is_between: birth == Birth::Between })
            .map(drop)
    }

    /// `times` are those of the call.
    #[inline(always)]
    pub fn take(&mut self, detail: Detail, times: [u64; 2], part: &mut PartWriter) -> Option<Note> {
        if matches!(detail.deed, Deed::Send | Deed::Receive)
            && self.world == Some(detail.communicator)
        {
            let peer = u32::try_from(detail.peer).ok()?;
            return self.transmit(detail.deed == Deed::Send, [0, peer], detail, times, part);
        }
        self.take_any(detail, times, part)
    }

    fn take_any(&mut self, detail: Detail, times: [u64; 2], part: &mut PartWriter) -> Option<Note> {
        let Detail { deed, request, bytes, .. } = detail;
        let named = self.communicators.get(&detail.communicator);
        let (is_sent, id, peer, it) = match deed {
            Deed::Send | Deed::Receive => {
                (deed == Deed::Send, named?.id, named?.world_rank(detail.peer)?, detail)
            }
            Deed::Post | Deed::PrepareSend | Deed::PrepareReceive => {
                if self.requests.len() >= MAX_ENTRIES {
                    self.overflow(part);
                    return None;
                }
                let (communicator, message) =
                    (named?.clone(), (deed == Deed::PrepareSend).then_some(detail));
                let is_active = deed == Deed::Post;
                self.requests.insert(
                    request,
                    Request { communicator, message, is_persistent: !is_active, is_active },
                );
                return None;
            }
            Deed::Start => {
                let started = self.requests.get_mut(&request)?;
                started.is_active = started.message.is_none();
                (
                    true,
                    started.communicator.id,
                    started.communicator.world_rank(started.message?.peer)?,
                    started.message?,
                )
            }
            Deed::Complete => {
                let done = self.requests.get_mut(&request).filter(|it| it.is_active)?;
                let (id, peer) = (done.communicator.id, done.communicator.world_rank(detail.peer));
                done.is_active = false;
                if !done.is_persistent {
                    self.requests.remove(&request);
                }
                (false, id, peer?, detail)
            }
            Deed::Free => return self.requests.remove(&request).and(None),
            Deed::Window => return self.communicators.insert(request, named?.clone()).and(None),
            Deed::Put | Deed::Get => {
                return Some(Note::Access {
                    is_write: deed == Deed::Put,
                    peer: named?.world_rank(detail.peer)?,
                    bytes,
                });
            }
            Deed::Collective => {
                let communicator = named?.id;
                if detail.tag == 1 && !named?.is_between {
                    self.meetings.add(Channel::Communicator(communicator), times, part);
                }
                return Some(Note::Collective { communicator, bytes });
            }
            _ => return None,
        };
        self.transmit(is_sent, [id, peer], it, times, part)
    }

    #[inline(always)]
    fn transmit(
        &mut self,
        is_sent: bool,
        [communicator, peer]: [u32; 2],
        Detail { tag, bytes, .. }: Detail,
        times: [u64; 2],
        part: &mut PartWriter,
    ) -> Option<Note> {
        let key = [is_sent.into(), peer, tag as u32, communicator]
            .into_iter()
            .fold(0, |key, it| key << 32 | u128::from(it));
        let recent = &mut self.recent_routes[usize::from(is_sent)];
        if self.routes.get_index(*recent).is_none_or(|it| *it.0 != key) {
            *recent = self.routes.get_index_of(&key).unwrap_or(self.routes.len());
        }
        let (number, series) = match self.routes.get_index_mut(*recent) {
            Some((_, route)) => {
                route.count += 1;
                (route.count, route.series)
            }
            None => self.add_route(key, is_sent, peer, part)?,
        };
        if let Some(id) = series {
            self.meetings.add_to(id, times, part);
        }
        let message = Transmission { peer, tag: tag as u32, communicator, bytes, number };
        Some(if is_sent { Note::Send(message) } else { Note::Receive(message) })
    }

    fn overflow(&mut self, part: &mut PartWriter) {
        if !std::mem::replace(&mut self.has_overflowed, true) {
            part.gap(format!("Some MPI messages are not tied to their peers, as a rank has over {MAX_ENTRIES} open requests, or pairs of peer and tag. Record a shorter window"));
        }
    }

    /// Returns the number of its first message, which is zero if there is no room to count.
    #[cold]
    fn add_route(
        &mut self,
        key: u128,
        is_sent: bool,
        peer: u32,
        part: &mut PartWriter,
    ) -> Option<(u64, Option<SeriesId>)> {
        let ([rank, _], has_room) = (self.place?, self.routes.len() < MAX_ENTRIES);
        if !has_room {
            self.overflow(part);
        }
        let ends = if is_sent { [rank, peer] } else { [peer, rank] };
        let series = self.meetings.series(Channel::Messages(ends, is_sent));
        self.routes.extend(has_room.then_some((key, Route { count: 1, series })));
        Some((has_room.into(), series))
    }
}
