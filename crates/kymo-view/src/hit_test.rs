//! Finds single events for the viewer: the one under a click, those at the other ends of its
//! arrows, and the next that has a name. An arrow joins a GPU call to its work, or a send to its
//! receive.

use kymo_analysis::details::{MessageEnd, details, message_ends, note_details, wait_text};
use kymo_store::{
    Category, ChunkContent, Ending, IndexedChunk, Nanos, Note, Region, Result, Run, Work,
};
use serde_json::{Value, json};

use crate::Index;
use crate::index::since;
use crate::items::{Event, Item, scan};
use crate::tracks::describe;

/// An event is looked for in this many chunks, the nearest first.
const NEAR_CHUNKS: usize = 48;
const MAX_ARROWS: usize = 64;

/// How far `time` is from a span, or zero if it is inside.
fn distance([start, end]: [u64; 2], time: u64) -> u64 {
    start.saturating_sub(time).max(time.saturating_sub(end))
}

impl Index {
    /// The chunks of the wanted kinds that are nearest to `time`.
    fn nearest(&self, is_wanted: impl Fn(ChunkContent) -> bool, time: u64) -> Vec<&IndexedChunk> {
        let mut all = Vec::from_iter(
            self.chunks
                .iter()
                .filter(|(content, _)| is_wanted(**content))
                .flat_map(|(_, chunks)| chunks),
        );
        all.sort_by_key(|chunk| distance([chunk.start.0, chunk.end.0], time));
        all.truncate(NEAR_CHUNKS);
        all
    }

    /// An event's place and name, as the page wants them.
    fn spot(&self, item: &Item, run: &Run) -> Value {
        let (track, [name, category]) = (self.position(item.track), describe(item.name, run));
        json!({
            "track": track,
            "row": item.row,
            "start": since(item.start, run),
            "end": since(item.end, run),
            "name": name,
            "category": category,
        })
    }

    /// The event of a row that is nearest to `time`, with its details and arrows. Null if there is
    /// none.
    pub(crate) fn details(
        &self,
        run: &Run,
        (track, row): (usize, usize),
        time: u64,
    ) -> Result<Value> {
        let Some(entry) = self.entries.get(track) else {
            return Ok(Value::Null);
        };
        let mut best: Option<(u64, Item)> = None;
        for chunk in self.nearest(|content| content == entry.content, time) {
            // A sample is drawn before its chunk begins.
            if best
                .as_ref()
                .is_some_and(|(away, _)| *away < distance([chunk.start.0, chunk.end.0], time))
            {
                break;
            }
            scan(run, chunk, &mut |candidate| {
                let own = distance([candidate.start, candidate.end], time);
                // Samples can overlap, and a search asks for the middle of the one that it found.
                let off_centre = |item: &Item| item.start.midpoint(item.end).abs_diff(time);
                let is_nearer = |(away, item): &(u64, Item)| {
                    (own, off_centre(&candidate)) < (*away, off_centre(item))
                };
                if (candidate.track, candidate.row) == (entry.track, row)
                    && best.as_ref().is_none_or(is_nearer)
                {
                    best = Some((own, candidate));
                }
            })?;
        }
        let Some((_, item)) = best else {
            return Ok(Value::Null);
        };
        let item = self.whole(run, item)?;
        let mut found = self.spot(&item, run);
        found["details"] = json!(texts(&item, run));
        found["arrows"] = self
            .partners(run, &item)?
            .iter()
            .map(|(is_target, partner)| {
                json!({
                    "isTarget": is_target,
                    "spot": self.spot(partner, run),
                })
            })
            .collect();
        Ok(found)
    }

    /// Follows a region that goes on beyond its chunk to its end, which may be many chunks later.
    /// The search is a binary one.
    fn whole(&self, run: &Run, mut item: Item) -> Result<Item> {
        let Event::Region(
            thread,
            Region {
                ending: Ending::Suspended,
                ..
            },
            _,
        ) = item.event
        else {
            return Ok(item);
        };
        let all = &self.chunks[&ChunkContent::Regions(thread)];
        let mut later = &all[all.partition_point(|chunk| chunk.end.0 <= item.end)..];
        while let Some(middle) = later.get(later.len() / 2) {
            let mut same = None;
            scan(run, middle, &mut |candidate| {
                if (candidate.row, candidate.start, candidate.name)
                    == (item.row, item.start, item.name)
                {
                    same = Some(candidate);
                }
            })?;
            later = if same.is_some() {
                &later[later.len() / 2 + 1..]
            } else {
                &later[..later.len() / 2]
            };
            item = same.unwrap_or(item);
        }
        Ok(item)
    }

    /// The events at the other ends of an event's arrows, each with whether the arrow points to it.
    fn partners(&self, run: &Run, item: &Item) -> Result<Vec<(bool, Item)>> {
        let mut found = Vec::new();
        match &item.event {
            Event::Gpu(process, own, _) if own.correlation != 0 => {
                let is_call = own.work == Work::Call;
                for chunk in self.nearest(
                    |content| content == ChunkContent::Gpu(*process),
                    own.start.0,
                ) {
                    scan(run, chunk, &mut |candidate| {
                        if let Event::Gpu(_, other, _) = candidate.event
                            && other.correlation == own.correlation
                            && (other.work == Work::Call) != is_call
                        {
                            found.push((is_call, candidate));
                        }
                    })?;
                }
            }
            Event::Region(thread, region, notes) => {
                for MessageEnd {
                    id,
                    note,
                    time: Nanos(time),
                } in message_ends(notes, *thread, *region, run)
                    .into_iter()
                    .take(MAX_ARROWS / 8)
                {
                    let (Note::Send(message) | Note::Receive(message)) = note else {
                        continue;
                    };
                    let is_send = matches!(note, Note::Send(_));
                    let is_peer = |content| match content {
                        ChunkContent::Regions(thread) => {
                            run.process_of(thread).rank == Some(message.peer)
                        }
                        _ => false,
                    };
                    for chunk in self.nearest(is_peer, time) {
                        scan(run, chunk, &mut |candidate| {
                            if let Event::Region(thread, region, notes) = &candidate.event
                                && message_ends(notes, *thread, *region, run)
                                    .iter()
                                    .any(|end| {
                                        end.id == id && matches!(end.note, Note::Send(_)) != is_send
                                    })
                            {
                                found.push((is_send, candidate));
                            }
                        })?;
                    }
                }
            }
            _ => {}
        }
        found.truncate(MAX_ARROWS);
        Ok(found)
    }

    /// The first event that starts after `time` and has `text` in its name, in any case. Null if
    /// there is none.
    pub(crate) fn search(&self, run: &Run, text: &str, time: u64) -> Result<Value> {
        let text = text.to_lowercase();
        let matches = Vec::from_iter(
            run.names
                .iter()
                .map(|name| name.text.to_lowercase().contains(&text)),
        );
        let has = |is_kind: &dyn Fn(Category) -> bool| {
            run.names
                .iter()
                .zip(&matches)
                .any(|(name, matches)| *matches && is_kind(name.category))
        };
        let [has_symbol, has_other] = [
            has(&|category| category == Category::Symbol),
            has(&|category| category != Category::Symbol),
        ];
        // Samples have only symbols as names, and other events have none.
        let mut chunks: Vec<&IndexedChunk> = Vec::new();
        for (content, of_content) in &self.chunks {
            let may_match = match content {
                ChunkContent::Observations(_) => has_symbol,
                _ => has_other,
            };
            if may_match {
                chunks.extend(of_content.iter().filter(|chunk| chunk.end.0 > time));
            }
        }
        chunks.sort_by_key(|chunk| chunk.start.0);
        let mut best: Option<Item> = None;
        for chunk in chunks {
            if best.as_ref().is_some_and(|best| best.start < chunk.start.0) {
                break;
            }
            scan(run, chunk, &mut |candidate| {
                let is_match = matches.get(candidate.name.index()) == Some(&true)
                    && candidate.start > time
                    && (self.range_shown[0]..self.range_shown[1]).contains(&candidate.start);
                if is_match
                    && best.as_ref().is_none_or(|best| {
                        (candidate.start, candidate.row) < (best.start, best.row)
                    })
                {
                    best = Some(candidate);
                }
            })?;
        }
        best.map_or(Ok(Value::Null), |item| {
            Ok(self.spot(&self.whole(run, item)?, run))
        })
    }
}

/// The names and values that the page lists for an event.
fn texts(item: &Item, run: &Run) -> Vec<(String, String)> {
    let text =
        |(key, value): (&str, kymo_analysis::details::Detail)| (key.into(), value.to_string());
    match &item.event {
        Event::Region(_, region, notes) => {
            let ending = (region.ending != Ending::Returned)
                .then(|| ("ending".into(), region.ending.as_str().into()));
            note_details(notes, run)
                .into_iter()
                .map(text)
                .chain(ending)
                .collect()
        }
        Event::Gpu(_, event, arguments) => details(event, run)
            .into_iter()
            .map(text)
            .chain(arguments.clone())
            .collect(),
        Event::StateSpan(span) => {
            Vec::from_iter(wait_text(span, run).map(|stack| ("stack".into(), stack)))
        }
        Event::Frame(frame) => {
            let place = frame.file.map(|file| {
                (
                    "source".into(),
                    format!("{}:{}", run.text(file), frame.line),
                )
            });
            [("kind".into(), "one sample".into())]
                .into_iter()
                .chain(place)
                .collect()
        }
    }
}
