//! Finds single events: the one under a click, those at the other ends of its arrows, and the next of a name.

use kymo_analysis::details::{MessageEnd, details, message_ends, note_details, wait_text};
use kymo_store::*;
use serde_json::{Value, json};

use crate::Index;
use crate::index::since;
use crate::items::{Event, Item, scan};
use crate::tracks::describe;

/// The other end of an arrow is looked for in so many pieces, the nearest first.
const NEAR_PIECES: usize = 48;
const MOST_ARROWS: usize = 64;

fn distance([start, end]: [u64; 2], time: u64) -> u64 {
    start.saturating_sub(time).max(time.saturating_sub(end))
}

impl Index {
    fn nearest(&self, is_wanted: impl Fn(ChunkContent) -> bool, time: u64) -> Vec<&IndexedChunk> {
        let mut all = Vec::from_iter(
            self.pieces
                .iter()
                .filter(|it| is_wanted(*it.0))
                .flat_map(|it| it.1),
        );
        all.sort_by_key(|it| distance([it.start.0, it.end.0], time));
        all.truncate(NEAR_PIECES);
        all
    }

    fn spot(&self, it: &Item, run: &Run) -> Value {
        let (track, [name, category]) = (self.position(it.track), describe(it.name, run));
        json!({"track": track, "row": it.row, "start": since(it.start, run), "end": since(it.end, run), "name": name, "category": category})
    }

    /// The event of a row that is nearest to `time`, with its details and arrows. Null if there is none.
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
        for piece in self.nearest(|it| it == entry.content, time) {
            // A sample is drawn before its piece begins.
            if best
                .as_ref()
                .is_some_and(|it| it.0 < distance([piece.start.0, piece.end.0], time))
            {
                break;
            }
            scan(run, piece, &mut |it| {
                let own = distance([it.start, it.end], time);
                // Samples can overlap, and a search asks for the middle of the one that it found.
                let off_centre = |item: &Item| item.start.midpoint(item.end).abs_diff(time);
                let is_nearer =
                    |(away, item): &(u64, Item)| (own, off_centre(&it)) < (*away, off_centre(item));
                if (it.track, it.row) == (entry.track, row) && best.as_ref().is_none_or(is_nearer) {
                    best = Some((own, it));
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
            .map(|(is_target, it)| json!({"isTarget": is_target, "spot": self.spot(it, run)}))
            .collect();
        Ok(found)
    }

    /// A region may end many pieces later.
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
        let all = &self.pieces[&ChunkContent::Regions(thread)];
        let mut later = &all[all.partition_point(|it| it.end.0 <= item.end)..];
        while let Some(middle) = later.get(later.len() / 2) {
            let mut same = None;
            scan(run, middle, &mut |it| {
                same = Some(it)
                    .filter(|it| (it.row, it.start, it.name) == (item.row, item.start, item.name))
                    .or(same.take())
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

    /// Each with whether the arrow points to it.
    fn partners(&self, run: &Run, item: &Item) -> Result<Vec<(bool, Item)>> {
        let mut found = Vec::new();
        match &item.event {
            Event::Gpu(process, own, _) if own.correlation != 0 => {
                let is_call = own.work == Work::Call;
                for piece in self.nearest(|it| it == ChunkContent::Gpu(*process), own.start.0) {
                    scan(run, piece, &mut |it| {
                        if matches!(it.event, Event::Gpu(_, other, _) if other.correlation == own.correlation && (other.work == Work::Call) != is_call)
                        {
                            found.push((is_call, it));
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
                    .take(MOST_ARROWS / 8)
                {
                    let (Note::Send(message) | Note::Receive(message)) = note else {
                        continue;
                    };
                    let is_send = matches!(note, Note::Send(_));
                    let is_peer = |it| matches!(it, ChunkContent::Regions(id) if run.process_of(id).rank == Some(message.peer));
                    for piece in self.nearest(is_peer, time) {
                        scan(run, piece, &mut |it| {
                            if let Event::Region(thread, region, notes) = &it.event
                                && message_ends(notes, *thread, *region, run).iter().any(|it| {
                                    it.id == id && matches!(it.note, Note::Send(_)) != is_send
                                })
                            {
                                found.push((is_send, it));
                            }
                        })?;
                    }
                }
            }
            _ => {}
        }
        found.truncate(MOST_ARROWS);
        Ok(found)
    }

    /// The first event that starts after `time` and has `text` in its name, in any case. Null if there is none.
    pub(crate) fn search(&self, run: &Run, text: &str, time: u64) -> Result<Value> {
        let text = text.to_lowercase();
        let matches = Vec::from_iter(
            run.names
                .iter()
                .map(|it| it.text.to_lowercase().contains(&text)),
        );
        let has = |is_kind: &dyn Fn(Category) -> bool| {
            run.names
                .iter()
                .zip(&matches)
                .any(|(name, it)| *it && is_kind(name.category))
        };
        let [has_symbol, has_other] = [
            has(&|it| it == Category::Symbol),
            has(&|it| it != Category::Symbol),
        ];
        let kinds = self.pieces.iter().filter(|it| {
            if matches!(it.0, ChunkContent::Observations(_)) {
                has_symbol
            } else {
                has_other
            }
        });
        let mut pieces = Vec::from_iter(kinds.flat_map(|it| it.1).filter(|it| it.end.0 > time));
        pieces.sort_by_key(|it| it.start.0);
        let mut best: Option<Item> = None;
        for piece in pieces {
            if best.as_ref().is_some_and(|it| it.start < piece.start.0) {
                break;
            }
            scan(run, piece, &mut |it| {
                let is_match = matches.get(it.name.index()) == Some(&true)
                    && it.start > time
                    && (self.window[0]..self.window[1]).contains(&it.start);
                if is_match
                    && best
                        .as_ref()
                        .is_none_or(|best| (it.start, it.row) < (best.start, best.row))
                {
                    best = Some(it);
                }
            })?;
        }
        best.map_or(Ok(Value::Null), |it| {
            Ok(self.spot(&self.whole(run, it)?, run))
        })
    }
}

fn texts(item: &Item, run: &Run) -> Vec<(String, String)> {
    let text =
        |(key, value): (&str, kymo_analysis::details::Detail)| (key.into(), value.to_string());
    match &item.event {
        Event::Region(_, it, notes) => {
            let ending = (it.ending != Ending::Returned)
                .then(|| ("ending".into(), it.ending.as_str().into()));
            note_details(notes, run)
                .into_iter()
                .map(text)
                .chain(ending)
                .collect()
        }
        Event::Gpu(_, it, arguments) => details(it, run)
            .into_iter()
            .map(text)
            .chain(arguments.clone())
            .collect(),
        Event::Span(it) => Vec::from_iter(wait_text(it, run).map(|it| ("stack".into(), it))),
        Event::Frame(it) => {
            let place = it
                .file
                .map(|file| ("source".into(), format!("{}:{}", run.text(file), it.line)));
            [("kind".into(), "one sample".into())]
                .into_iter()
                .chain(place)
                .collect()
        }
    }
}
