//! Writes one *part* of a run, which is what one recorder stores. It gives ids to names, processes
//! and threads, defines them in the part's catalog, and appends chunks of events.

use std::path::PathBuf;
use std::{fs, io};

use rustc_hash::FxHashMap;

use crate::format::catalog::{Counts, Entry};
use crate::format::chunk::{Appender, HEADER_BYTES, Header, Kind};
use crate::format::file_names;
use crate::write::secrets;
use crate::write::segments::Segments;
use crate::{
    Anchor, Category, CausalEntry, CodeObject, Communicator, CommunicatorHandle, Counter,
    CounterId, CoveragePoint, Declaration, Destination, Device, DeviceId, Error, Frame, Gap, Gate,
    Host, Instruction, InstructionId, Launch, LocationId, ModuleTracing, Name, NameId, Nanos,
    Parameter, PcLosses, PointHits, ProbeCost, Process, ProcessId, RangeId, RangePath, Result,
    Sampling, Stack, SyncPoint, Thread, ThreadId, Totals, Unpatched,
};

/// Held on disk and given up when the disk fills, so that the part can still be closed.
const SPARE_BYTES: usize = 64 << 10;
/// Left for the closing definitions under a size limit.
const CLOSING_BYTES: u64 = 4 << 10;

/// Why a part takes no more events.
#[derive(Debug)]
pub enum Stop {
    /// The part has reached its size limit.
    Limit,
    /// A write failed.
    Failed(io::Error),
}

/// The writer of one part. Writing never fails once it has begun. The writer stops taking events
/// instead, and says why.
pub struct PartWriter {
    folder: PathBuf,
    catalog: Appender,
    /// The encoded entries that have not been appended to the catalog yet.
    unwritten: Vec<u8>,
    counts: Counts,
    segments: Segments,
    gate: Gate,
    /// Whether nothing has been written since the part was last closed.
    is_closed: bool,
    max_bytes: u64,
    stop: Option<Stop>,
    names: FxHashMap<Name, NameId>,
    name_bytes: usize,
    /// Values of secret variables that are also part of a name in the code, as `postgres` may be.
    words_of_code: Vec<&'static str>,
    /// The binary of each location.
    location_modules: Vec<NameId>,
    devices: Vec<Device>,
    counters: FxHashMap<String, CounterId>,
    processes: u32,
    threads: u32,
    points: u64,
    ranges: FxHashMap<RangePath, RangeId>,
    signatures: u32,
    instructions: u32,
}

impl PartWriter {
    /// Starts the part at `destination`, to hold at most about `max_bytes`.
    pub fn create(
        destination: &Destination,
        host: Host,
        anchor: Anchor,
        max_bytes: u64,
    ) -> Result<Self> {
        let folder = destination.part();
        let unwritable = Error::unwritable(destination.run());
        let mut writer = Self {
            folder: folder.into(),
            catalog: Appender::create(&file_names::catalog(folder)).map_err(&unwritable)?,
            unwritten: Vec::new(),
            counts: Counts::default(),
            segments: Segments::create(folder).map_err(&unwritable)?,
            gate: Gate::default(),
            is_closed: false,
            max_bytes,
            stop: None,
            names: FxHashMap::default(),
            name_bytes: 0,
            words_of_code: Vec::new(),
            location_modules: Vec::new(),
            devices: Vec::new(),
            counters: FxHashMap::default(),
            processes: 0,
            threads: 0,
            points: 0,
            ranges: FxHashMap::default(),
            signatures: 0,
            instructions: 0,
        };
        // Every time in the part depends on its start, so two chunks hold that.
        for _ in 0..2 {
            writer.define(Entry::Start {
                host: host.clone(),
                anchor,
            });
            writer.write_catalog().map_err(&unwritable)?;
        }
        // Without the spare bytes, a part on a full disk merely ends cut.
        let _ = fs::write(writer.spare(), vec![0xa5; SPARE_BYTES]);
        Ok(writer)
    }

    /// The id of a name, which is defined on first use.
    pub fn name(&mut self, category: Category, text: &str) -> NameId {
        if category.is_named_by_program() {
            return self.define_name(Name::new(category, secrets::mask_label(text)));
        }
        self.note_words_of_code(text);
        self.define_name(Name::new(category, text.into()))
    }

    /// The id of a string that the program has passed, such as an argument, without its secrets.
    pub fn program_text(&mut self, text: &str) -> NameId {
        self.define_name(Name::new(Category::Symbol, secrets::mask_argument(text)))
    }

    /// The id of a function's name. Functions that differ in their declarations stay apart.
    pub fn function(&mut self, category: Category, text: &str, declaration: Declaration) -> NameId {
        self.note_words_of_code(text);
        self.define_name(Name::declared(category, text.into(), declaration))
    }

    /// Threads are called after their binary, and gaps name binaries and functions. Masking such
    /// a word there would hide nothing, as the part has it anyway.
    fn note_words_of_code(&mut self, name: &str) {
        for value in secrets::values_in(name) {
            if !self.words_of_code.contains(&value) {
                self.words_of_code.push(value);
            }
        }
    }

    fn define_name(&mut self, name: Name) -> NameId {
        if let Some(known) = self.names.get(&name) {
            return *known;
        }
        let next = NameId::from_index(self.names.len());
        self.name_bytes += name.text.len();
        self.queue(&Entry::Name(name.clone()));
        self.names.insert(name, next);
        next
    }

    /// The id of a name that has been used.
    pub(crate) fn known_name(&self, category: Category, text: &str) -> Option<NameId> {
        self.names.get(&Name::new(category, text.into())).copied()
    }

    /// Says when the part began, for a source that learns that late.
    pub fn restart(&mut self, host: Host, anchor: Anchor) {
        self.define(Entry::Start { host, anchor });
    }

    /// The id of a device, which is defined on first use. Its first description stays.
    pub fn device(&mut self, device: Device) -> DeviceId {
        if let Some(index) = self
            .devices
            .iter()
            .position(|known| known.uuid == device.uuid)
        {
            return DeviceId::from_index(index);
        }
        let id = DeviceId::from_index(self.devices.len());
        self.define(Entry::Device(device.clone()));
        self.devices.push(device);
        id
    }

    /// The id of a counter, which is defined when its name is first used.
    pub fn counter(&mut self, counter: &Counter) -> CounterId {
        if let Some(known) = self.counters.get(&counter.name) {
            return *known;
        }
        let id = CounterId::from_index(self.counters.len());
        self.counters.insert(counter.name.clone(), id);
        self.define(Entry::Counter(counter.clone()));
        id
    }

    /// The id of a range's path, which is defined on first use.
    pub fn range(&mut self, path: RangePath) -> RangeId {
        if let Some(known) = self.ranges.get(&path) {
            return *known;
        }
        let id = RangeId::from_index(self.ranges.len());
        self.ranges.insert(path, id);
        self.define(Entry::Range(path));
        id
    }

    /// Defines the parameters of a call, and returns their number.
    pub fn add_signature(&mut self, parameters: Vec<Parameter>) -> u32 {
        self.define(Entry::Signature(parameters));
        self.signatures += 1;
        self.signatures - 1
    }

    /// Notes what the program calls a stream.
    pub fn name_stream(&mut self, process: ProcessId, stream: u32, name: String) {
        self.define(Entry::StreamName {
            process,
            stream,
            name: secrets::mask_label(&name),
        });
    }

    /// Defines a communicator of a process, or replaces its definition.
    pub fn communicator(
        &mut self,
        process: ProcessId,
        handle: CommunicatorHandle,
        communicator: Communicator,
    ) {
        self.define(Entry::Communicator {
            process,
            handle,
            communicator,
        });
    }

    /// Notes a binary that a process has loaded on a device.
    pub fn code_object(&mut self, process: ProcessId, id: u64, object: CodeObject) {
        self.define(Entry::CodeObject {
            process,
            id,
            object,
        });
    }

    /// Defines a new instruction.
    pub fn add_instruction(&mut self, instruction: Instruction) -> InstructionId {
        self.update_instruction(InstructionId(self.instructions), instruction);
        self.instructions += 1;
        InstructionId(self.instructions - 1)
    }

    /// Replaces what is known of an instruction.
    pub fn update_instruction(&mut self, id: InstructionId, instruction: Instruction) {
        self.define(Entry::Instruction(id, instruction));
    }

    /// Adds to the PC samples that a process has lost.
    pub fn lose_pc_samples(&mut self, process: ProcessId, losses: PcLosses) {
        if losses != PcLosses::default() {
            self.define(Entry::PcLosses(process, losses));
        }
    }

    /// Has readers show `better` wherever `name` is used.
    pub fn alias(&mut self, name: NameId, better: NameId) {
        self.define(Entry::Alias(name, better));
    }

    /// Notes the launch that the part belongs to.
    pub fn launch(&mut self, launch: Launch) {
        self.define(Entry::Launch(launch));
    }

    /// Notes a message or collective by which the clocks of hosts can be aligned.
    pub fn add_sync_point(&mut self, point: SyncPoint) {
        self.define(Entry::SyncPoint(point));
    }

    /// Defines the next location.
    pub fn add_location(&mut self, module: &str, address: u64) {
        let module = self.name(Category::Symbol, module);
        self.location_modules.push(module);
        self.define(Entry::Location { module, address });
    }

    /// The binary that a location is in, if the location has been defined.
    pub fn module_of(&self, location: LocationId) -> Option<NameId> {
        self.location_modules.get(location.index()).copied()
    }

    /// Says what code is at a location.
    pub fn describe_location(&mut self, id: LocationId, frames: Vec<Frame>) {
        self.define(Entry::Frames(id, frames));
    }

    /// The length of all names so far, which are held in memory.
    pub fn name_bytes(&self) -> usize {
        self.name_bytes
    }

    /// Defines the next path.
    pub fn add_path(&mut self, path: Stack) {
        self.define(Entry::Path(path));
    }

    /// Notes what triggers samples.
    pub fn sampling(&mut self, sampling: Sampling) {
        self.define(Entry::Sampling(sampling));
    }

    /// Defines a new process.
    pub fn add_process(&mut self, process: &Process) -> ProcessId {
        self.update_process(ProcessId(self.processes), process);
        self.processes += 1;
        ProcessId(self.processes - 1)
    }

    /// Replaces what is known of a process.
    pub fn update_process(&mut self, id: ProcessId, process: &Process) {
        self.note_words_of_code(&process.name);
        let arguments = secrets::mask_command(&process.arguments);
        self.define(Entry::Process(
            id,
            Process {
                arguments,
                ..process.clone()
            },
        ));
    }

    /// Defines a new thread.
    pub fn add_thread(&mut self, thread: &Thread) -> ThreadId {
        self.update_thread(ThreadId(self.threads), thread);
        self.threads += 1;
        ThreadId(self.threads - 1)
    }

    /// Replaces what is known of a thread.
    pub fn update_thread(&mut self, id: ThreadId, thread: &Thread) {
        let name = secrets::mask_values(&thread.name, &self.words_of_code);
        self.define(Entry::Thread(
            id,
            Thread {
                name,
                ..thread.clone()
            },
        ));
    }

    /// Notes how well a binary was instrumented.
    pub fn module(&mut self, module: ModuleTracing) {
        self.define(Entry::Module(module));
    }

    /// Defines points of coverage, and returns the number of the first.
    pub fn add_points(&mut self, points: Vec<CoveragePoint>) -> u64 {
        let first = self.points;
        self.points += points.len() as u64;
        for point in points {
            self.define(Entry::Point(point));
        }
        first
    }

    /// Adds to the counts of points.
    pub fn add_hits(&mut self, hits: Vec<PointHits>) {
        self.define(Entry::Hits(hits));
    }

    /// Says what [`RegionStream::measure`] is given.
    pub fn region_metrics(&mut self, metrics: Vec<Counter>) {
        self.define(Entry::RegionMetrics(metrics));
    }

    /// Adds to the causal experiments.
    pub fn add_causal_entry(&mut self, entry: CausalEntry) {
        self.define(Entry::Causal(entry));
    }

    /// Notes that a name's counts are partial.
    pub fn unpatched(&mut self, unpatched: Unpatched) {
        self.define(Entry::Unpatched(unpatched));
    }

    /// Notes a measurement of what tracing adds to each call.
    pub fn probe_cost(&mut self, cost: ProbeCost) {
        self.define(Entry::ProbeCost(cost));
    }

    /// The windows so far. Sources leave out what it does not admit.
    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Opens or closes a window at `time`, unless that is its state already.
    pub fn set_open(&mut self, is_open: bool, Nanos(time): Nanos) {
        if is_open != self.gate.is_open() {
            let edge = self.gate.switch(time);
            self.define(Entry::Edge(edge));
        }
    }

    /// Whether nothing has been left out by a window, or will be by a flight recorder.
    pub fn keeps_everything(&self) -> bool {
        !self.gate().has_edges() && self.segments.span.is_none()
    }

    /// Makes it a flight recorder, of which readers see the last `span` nanoseconds.
    pub fn keep_last(&mut self, Nanos(span): Nanos) {
        self.segments.span = Some(span);
        self.define(Entry::Last(span));
    }

    /// Deletes the events that a flight recorder no longer needs. Flush every stream after it.
    pub fn forget_old(&mut self, Nanos(now): Nanos) {
        if self.stop.is_none()
            && let Err(error) = self.segments.forget_old(now)
        {
            self.fail(error);
        }
    }

    /// The index of the file that events go to, if earlier ones will be deleted.
    pub(crate) fn passing_segment(&self) -> Option<usize> {
        self.segments.span.map(|_| self.segments.current_index())
    }

    /// Notes something that was asked for and not recorded, with its remedy.
    pub fn add_gap(&mut self, mut gap: Gap) {
        gap.text = secrets::mask_values(&gap.text, &self.words_of_code);
        self.define(Entry::Gap(gap));
    }

    /// Replaces the totals.
    pub fn totals(&mut self, totals: Totals) {
        self.define(Entry::Totals(totals));
    }

    /// Declares that every region event before `time` has been written.
    pub fn progress(&mut self, Nanos(time): Nanos) {
        self.write_events(
            Header {
                kind: Kind::Progress,
                owner: 0,
                start: time,
                end: time,
            },
            &[],
        );
    }

    /// Why events are no longer stored, once that is so.
    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    /// Marks the part as complete.
    pub fn close(mut self, anchor: Anchor) -> io::Result<()> {
        let _ = fs::remove_file(self.spare());
        self.define_close(anchor);
        self.write_catalog()
    }

    /// Marks the part as complete, until more is written.
    pub fn close_for_now(&mut self, totals: Totals, anchor: Anchor) {
        if !self.is_closed && self.stop.is_none() {
            self.totals(totals);
            self.define_close(anchor);
            self.flush();
        }
    }

    fn define_close(&mut self, anchor: Anchor) {
        self.define(Entry::Close {
            anchor,
            first_segment: self.segments.first,
            segment_bytes: self.segments.sizes().collect(),
        });
        self.is_closed = true;
    }

    /// Writes the definitions made so far.
    pub fn flush(&mut self) {
        if let Err(error) = self.write_catalog() {
            self.fail(error);
        }
    }

    pub(crate) fn write_events(&mut self, header: Header, payload: &[u8]) {
        if self.stop.is_some() {
            return;
        }
        self.flush();
        self.check_room(HEADER_BYTES + payload.len());
        self.is_closed = false;
        if self.stop.is_none()
            && let Err(error) = self.segments.append(header, payload)
        {
            self.fail(error);
        }
    }

    /// How large a chunk may grow: small under a small limit, so that the limit gets used.
    pub(crate) fn chunk_bytes(&self) -> usize {
        (self.max_bytes / 16).clamp(1 << 10, 64 << 10) as usize
    }

    fn check_room(&mut self, more: usize) {
        let stored = self.segments.sizes().sum::<u64>() + self.catalog.bytes;
        if stored + (self.unwritten.len() + more) as u64 + CLOSING_BYTES > self.max_bytes {
            self.stop.get_or_insert(Stop::Limit);
        }
    }

    fn define(&mut self, entry: Entry) {
        self.queue(&entry);
        self.check_room(0);
    }

    fn queue(&mut self, entry: &Entry) {
        if self.unwritten.is_empty() {
            Entry::Counts(self.counts).encode(&mut self.unwritten);
        }
        entry.encode(&mut self.unwritten);
        self.counts.add(entry);
        self.is_closed = false;
    }

    fn write_catalog(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.catalog.append(Header::CATALOG, &self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(())
    }

    fn fail(&mut self, error: io::Error) {
        let _ = fs::remove_file(self.spare());
        self.stop.get_or_insert(Stop::Failed(error));
    }

    fn spare(&self) -> PathBuf {
        self.folder.join("spare")
    }
}
