//! The programs of the exam, with the findings that are expected of them.
//!
//! Each source's opening comment describes its fault and the repair. A program keeps two CPUs busy
//! at most, unless its fault is that it has too many threads.

use super::program::{Fault, Program};

// What the programs of each folder have in common. Part 1 has the programs that were written for the
// exam, and part 2 has real applications, whose faults come from their input or settings.
const THREADS: Program = Program {
    name: "",
    part: 1,
    needs_gpu: false,
    folder: "threads",
    sources: &[],
    build: &[],
    command: "",
    fault: None,
};
const MPI: Program = Program {
    folder: "mpi",
    ..THREADS
};
const PYTHON: Program = Program {
    folder: "python",
    ..THREADS
};
const APPLICATION: Program = Program { part: 2, ..THREADS };
const LAMMPS: Program = Program {
    folder: "lammps",
    sources: &["film.lmp", "melt.lmp"],
    ..APPLICATION
};
const GROMACS: Program = Program {
    folder: "gromacs",
    sources: &["water.mdp", "water.top"],
    build: &[
        "gmx -nobackup solvate -cs spc216 -box 3.724 -o water.gro -p water.top",
        "gmx -nobackup grompp -f water.mdp -c water.gro -p water.top",
    ],
    ..APPLICATION
};
const TORCH: Program = Program {
    folder: "torch",
    sources: &["classifier.py", "encoder.py"],
    ..APPLICATION
};
const WEB: Program = Program {
    folder: "web",
    sources: &["load.py", "nginx.conf.in", "shop.py"],
    ..APPLICATION
};
const BUILD: Program = Program {
    folder: "build",
    sources: &["Makefile", "kernel.c", "perfect_hash.py"],
    ..APPLICATION
};
const TOOLS: Program = Program {
    folder: "tools",
    ..APPLICATION
};

/// All programs: parts 1 and 2 folder by folder, and then part 3. Those without a fault are healthy.
pub const PROGRAMS: &[Program] = &[
    Program {
        name: "word_count",
        sources: &["word_count.c"],
        build: &["cc -O2 -g word_count.c -o word_count -lm"],
        command: "{kymo} ./word_count",
        fault: Some(Fault {
            repaired: "./word_count repaired",
            kinds: &["hot_function"],
            functions: &["find_word"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "ledger",
        sources: &["ledger.cpp"],
        build: &["c++ -O2 -g ledger.cpp -o ledger -pthread"],
        command: "{kymo} ./ledger",
        fault: Some(Fault {
            repaired: "./ledger repaired",
            kinds: &["lock_contention"],
            functions: &["post_payment", "sign_receipt", "digest"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "tile_cache",
        sources: &["tile_cache.rs"],
        build: &["rustc --edition 2024 -O -g tile_cache.rs"],
        command: "{kymo} ./tile_cache",
        fault: Some(Fault {
            repaired: "./tile_cache repaired",
            kinds: &["lock_contention"],
            functions: &["cached_tile", "render_tile"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "pair_energy",
        sources: &["pair_energy.c"],
        build: &["cc -O2 -g pair_energy.c -o pair_energy -fopenmp -lm"],
        command: "env OMP_NUM_THREADS=2 OMP_SCHEDULE=static {kymo} ./pair_energy",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 OMP_SCHEDULE=dynamic,16 ./pair_energy",
            kinds: &["thread_imbalance"],
            functions: &["total_energy", "energy_of_charge"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "fractal",
        sources: &["fractal.cpp"],
        build: &["c++ -O2 -g fractal.cpp -o fractal -pthread"],
        command: "{kymo} ./fractal",
        fault: Some(Fault {
            repaired: "./fractal repaired",
            kinds: &["thread_imbalance"],
            functions: &["render_rows", "escape_time"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "matrix_one_cpu",
        sources: &["matrix_power.c"],
        build: &["cc -O2 -g matrix_power.c -o matrix_power -fopenmp"],
        command: "env OMP_NUM_THREADS=2 OMP_PROC_BIND=master {kymo} ./matrix_power",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 OMP_PROC_BIND=spread ./matrix_power",
            kinds: &["oversubscription"],
            functions: &["multiply"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "combustion",
        sources: &["combustion.f90"],
        build: &["gfortran -O2 -g combustion.f90 -o combustion -fopenmp"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./combustion",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 ./combustion repaired",
            kinds: &["serial_section"],
            functions: &["react"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "matrix_power",
        sources: &["matrix_power.c"],
        build: &["cc -O2 -g matrix_power.c -o matrix_power -fopenmp"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./matrix_power",
        ..THREADS
    },
    Program {
        name: "idle_pool",
        sources: &["idle_pool.cpp"],
        build: &["c++ -O2 -g idle_pool.cpp -o idle_pool -pthread"],
        command: "{kymo} ./idle_pool",
        ..THREADS
    },
    Program {
        name: "ticker",
        sources: &["ticker.rs"],
        build: &["rustc --edition 2024 -O -g ticker.rs"],
        command: "{kymo} ./ticker",
        ..THREADS
    },
    Program {
        name: "prime_server",
        sources: &["prime_server.c"],
        build: &["cc -O2 -g prime_server.c -o prime_server -pthread"],
        command: "{kymo} ./prime_server",
        ..THREADS
    },
    Program {
        name: "work_queue",
        sources: &["work_queue.cpp"],
        build: &["c++ -O2 -g work_queue.cpp -o work_queue -pthread"],
        command: "{kymo} ./work_queue",
        ..THREADS
    },
    Program {
        name: "particles",
        sources: &["particles.c"],
        build: &["mpicc.mpich -O2 -g particles.c -o particles -lm"],
        command: "{mpich} {kymo} ./particles",
        fault: Some(Fault {
            repaired: "{mpich} ./particles repaired",
            kinds: &["rank_straggler"],
            functions: &["push_particles"],
            rank: Some(1),
        }),
        ..MPI
    },
    Program {
        name: "flame_front",
        sources: &["flame_front.cpp"],
        build: &["mpicxx.openmpi -O2 -g flame_front.cpp -o flame_front"],
        command: "{openmpi} {kymo} ./flame_front",
        fault: Some(Fault {
            repaired: "{openmpi} ./flame_front repaired",
            kinds: &["rank_imbalance"],
            functions: &["burn"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "climate",
        sources: &["climate.f90"],
        build: &["mpif90.mpich -O2 -g climate.f90 -o climate"],
        command: "{mpich} {kymo} ./climate",
        fault: Some(Fault {
            repaired: "{mpich} ./climate repaired",
            kinds: &["rank_imbalance"],
            functions: &["mix_ocean", "dry_soil"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "wavefront",
        sources: &["wavefront.c"],
        build: &["mpicc.mpich -O2 -g wavefront.c -o wavefront -lm"],
        command: "{mpich} {kymo} ./wavefront",
        fault: Some(Fault {
            repaired: "{mpich} ./wavefront repaired",
            kinds: &["late_sender"],
            functions: &["attenuate", "sweep"],
            rank: None,
        }),
        ..MPI
    },
    // Each rank waits for the other, so either side describes the fault.
    Program {
        name: "feedback_filter",
        sources: &["feedback_filter.cpp"],
        build: &["mpicxx.openmpi -O2 -g feedback_filter.cpp -o feedback_filter"],
        command: "{openmpi} {kymo} ./feedback_filter",
        fault: Some(Fault {
            repaired: "{openmpi} ./feedback_filter repaired",
            kinds: &["late_sender"],
            functions: &[
                "update_statistics",
                "run_predictor",
                "correct",
                "run_corrector",
            ],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "membrane_cells",
        sources: &["membrane.c"],
        build: &["mpicc.mpich -O2 -g membrane.c -o membrane -lm"],
        command: "{mpich} {kymo} ./membrane cells",
        fault: Some(Fault {
            repaired: "{mpich} ./membrane",
            kinds: &["small_messages"],
            functions: &["exchange_halo"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "membrane_checkpoint",
        sources: &["membrane.c"],
        build: &["mpicc.openmpi -O2 -g membrane.c -o membrane -lm"],
        command: "{openmpi} {kymo} ./membrane checkpoint",
        fault: Some(Fault {
            repaired: "{openmpi} ./membrane",
            kinds: &["slow_steps"],
            functions: &["write_checkpoint"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "membrane_search",
        sources: &["membrane.c"],
        build: &["mpicc.mpich -O2 -g membrane.c -o membrane -lm"],
        command: "{mpich} {kymo} ./membrane search",
        fault: Some(Fault {
            repaired: "{mpich} ./membrane",
            kinds: &["slow_start"],
            functions: &["match_sensors"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "evolution",
        sources: &["evolution.py"],
        command: "{mpich5} {kymo} {tools}/mpich5/bin/python evolution.py",
        fault: Some(Fault {
            repaired: "{mpich5} {tools}/mpich5/bin/python evolution.py repaired",
            kinds: &["rank_straggler"],
            functions: &["validate"],
            rank: Some(0),
        }),
        ..MPI
    },
    Program {
        name: "membrane",
        sources: &["membrane.c"],
        build: &["mpicc.mpich -O2 -g membrane.c -o membrane -lm"],
        command: "{mpich} {kymo} ./membrane",
        ..MPI
    },
    Program {
        name: "option_price",
        sources: &["option_price.f90"],
        build: &["mpif90.openmpi -O2 -g option_price.f90 -o option_price"],
        command: "{openmpi} {kymo} ./option_price",
        ..MPI
    },
    Program {
        name: "order_index",
        sources: &["order_index.py"],
        command: "{kymo} {python} order_index.py",
        fault: Some(Fault {
            repaired: "{python} order_index.py repaired",
            kinds: &["gc_pause"],
            functions: &["list_purchases", "load_orders", "Order.__init__"],
            rank: None,
        }),
        ..PYTHON
    },
    Program {
        name: "spell_check",
        sources: &["spell_check.py"],
        command: "{kymo} {python} spell_check.py",
        fault: Some(Fault {
            repaired: "{python} spell_check.py repaired",
            kinds: &["gil_contention"],
            functions: &["edit_distance", "nearest_word"],
            rank: None,
        }),
        ..PYTHON
    },
    Program {
        name: "queens_chunked",
        sources: &["queens.py"],
        command: "{kymo} {python} queens.py chunked",
        fault: Some(Fault {
            repaired: "{python} queens.py",
            kinds: &["thread_imbalance"],
            functions: &["place_queens"],
            rank: None,
        }),
        ..PYTHON
    },
    Program {
        name: "queens",
        sources: &["queens.py"],
        command: "{kymo} {python} queens.py",
        ..PYTHON
    },
    Program {
        name: "archiver",
        sources: &["archiver.py"],
        command: "{kymo} {python} archiver.py",
        ..PYTHON
    },
    Program {
        name: "log_summary",
        sources: &["log_summary.py"],
        command: "{kymo} {python} log_summary.py",
        ..PYTHON
    },
    Program {
        name: "lammps_film",
        command: "{openmpi} {kymo} lmp -log none -in film.lmp",
        fault: Some(Fault {
            repaired: "{openmpi} lmp -log none -in film.lmp -var balanced 1",
            kinds: &["rank_straggler"],
            functions: &["PairLJCut::compute"],
            rank: Some(0),
        }),
        ..LAMMPS
    },
    Program {
        name: "lammps_dump",
        command: "{openmpi} {kymo} lmp -log none -in melt.lmp -var dump_interval 25",
        fault: Some(Fault {
            repaired: "{openmpi} lmp -log none -in melt.lmp",
            kinds: &["slow_steps"],
            functions: &["Output::write", "Dump::write", "DumpCustom::convert_string"],
            rank: None,
        }),
        ..LAMMPS
    },
    Program {
        name: "lammps_neighbours",
        command: "{openmpi} {kymo} lmp -log none -in melt.lmp -var rebuild_interval 2",
        fault: Some(Fault {
            repaired: "{openmpi} lmp -log none -in melt.lmp",
            kinds: &["hot_function"],
            functions: &["Neighbor::build", "NPairHalfBinAtomonlyNewton::build"],
            rank: None,
        }),
        ..LAMMPS
    },
    Program {
        name: "lammps_melt",
        command: "{openmpi} {kymo} lmp -log none -in melt.lmp",
        ..LAMMPS
    },
    // FFTW times its plans at the start, unless `-reprod` makes it estimate them. The analysis was
    // designed with this case in view.
    Program {
        name: "gromacs_planning",
        command: "{kymo} gmx -nobackup mdrun -ntmpi 1 -ntomp 2 -nsteps 300",
        fault: Some(Fault {
            repaired: "gmx -nobackup mdrun -ntmpi 1 -ntomp 2 -nsteps 300 -reprod",
            kinds: &["slow_start", "serial_section"],
            functions: &[
                "gmx_pme_init",
                "gmx_parallel_3dfft_init",
                "fft5d_plan_3d",
                "gmx_fft_init_many_1d",
                "gmx_fft_init_many_1d_real",
                "fftwf_mkapiplan",
            ],
            rank: None,
        }),
        ..GROMACS
    },
    Program {
        name: "gromacs_threads",
        command: "taskset -c 0,1 {kymo} gmx -nobackup mdrun -ntmpi 1 -ntomp 16 -nsteps 500 -reprod",
        fault: Some(Fault {
            repaired: "taskset -c 0,1 gmx -nobackup mdrun -ntmpi 1 -ntomp 2 -nsteps 500 -reprod",
            kinds: &["oversubscription"],
            functions: &[],
            rank: None,
        }),
        ..GROMACS
    },
    Program {
        name: "gromacs_water",
        command: "{kymo} gmx -nobackup mdrun -ntmpi 1 -ntomp 2 -nsteps 800 -reprod",
        ..GROMACS
    },
    Program {
        name: "torch_no_workers",
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} classifier.py --workers 0",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=1 {torch} classifier.py",
            kinds: &["input_pipeline"],
            functions: &["decode_image", "Images.__getitem__"],
            rank: None,
        }),
        ..TORCH
    },
    Program {
        name: "torch_slow_worker",
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} classifier.py --blur 2",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=1 {torch} classifier.py",
            kinds: &["input_pipeline"],
            functions: &["blur"],
            rank: None,
        }),
        ..TORCH
    },
    Program {
        name: "torch_checkpoint",
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} classifier.py --save-every 40",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=1 {torch} classifier.py",
            kinds: &["slow_steps"],
            functions: &["save_checkpoint"],
            rank: None,
        }),
        ..TORCH
    },
    Program {
        name: "torch_recompile",
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} encoder.py",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=1 {torch} encoder.py repaired",
            kinds: &["compilation"],
            functions: &["attend", "main"],
            rank: None,
        }),
        ..TORCH
    },
    Program {
        name: "torch_classifier",
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} classifier.py --steps 600",
        ..TORCH
    },
    Program {
        name: "nginx_gzip",
        command: "{kymo} {python} load.py 50 nginx {tools}/nginx/sbin/nginx 9",
        fault: Some(Fault {
            repaired: "{python} load.py 50 nginx {tools}/nginx/sbin/nginx 1",
            kinds: &["hot_function"],
            functions: &[
                "deflate",
                "deflate_slow",
                "longest_match",
                "ngx_http_gzip_body_filter",
            ],
            rank: None,
        }),
        ..WEB
    },
    Program {
        name: "gunicorn_threads",
        command: "{kymo} {python} load.py 150 gunicorn {tools}/gunicorn/bin/gunicorn --threads 2",
        fault: Some(Fault {
            repaired: "{python} load.py 150 gunicorn {tools}/gunicorn/bin/gunicorn --workers 2",
            kinds: &["gil_contention"],
            functions: &["render_catalogue"],
            rank: None,
        }),
        ..WEB
    },
    Program {
        name: "gunicorn_workers",
        command: "{kymo} {python} load.py 150 gunicorn {tools}/gunicorn/bin/gunicorn --workers 2",
        ..WEB
    },
    Program {
        name: "make_waits",
        command: "{kymo} make -B -j2 PYTHON={python} WAIT_FOR_TABLE=1",
        fault: Some(Fault {
            repaired: "make -B -j2 PYTHON={python}",
            kinds: &["serial_section"],
            functions: &["count_collisions"],
            rank: None,
        }),
        ..BUILD
    },
    Program {
        name: "make_parallel",
        command: "{kymo} make -B -j2 PYTHON={python}",
        ..BUILD
    },
    // Part 3 was written after the analysis, without sight of its code or its answers.
    Program {
        name: "spectrum",
        part: 3,
        sources: &["spectrum.c"],
        build: &["cc -O2 -g spectrum.c -o spectrum -fopenmp -lm"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./spectrum",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 ./spectrum repaired",
            kinds: &["lock_contention"],
            functions: &["fill_histogram", "track_photon"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "key_pool",
        part: 3,
        sources: &["key_pool.rs"],
        build: &["rustc --edition 2024 -O -g key_pool.rs"],
        command: "{kymo} ./key_pool",
        fault: Some(Fault {
            repaired: "./key_pool repaired",
            kinds: &["lock_contention"],
            functions: &["work", "derive_key"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "scan_tasks",
        part: 3,
        sources: &["scan_tasks.c"],
        build: &["cc -O2 -g scan_tasks.c -o scan_tasks -fopenmp -lm"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./scan_tasks",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 ./scan_tasks repaired",
            kinds: &["serial_section"],
            functions: &["measure_skew"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "evacuation",
        part: 3,
        sources: &["evacuation.cpp"],
        build: &["c++ -O2 -g evacuation.cpp -o evacuation -fopenmp"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./evacuation",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=2 ./evacuation repaired",
            kinds: &["slow_start"],
            functions: &["map_distances"],
            rank: None,
        }),
        ..THREADS
    },
    Program {
        name: "audio_chain",
        part: 3,
        sources: &["audio_chain.rs"],
        build: &["rustc --edition 2024 -O -g audio_chain.rs"],
        command: "{kymo} ./audio_chain",
        ..THREADS
    },
    Program {
        name: "oscillators",
        part: 3,
        sources: &["oscillators.cpp"],
        build: &["c++ -std=c++20 -O2 -g oscillators.cpp -o oscillators -pthread"],
        command: "{kymo} ./oscillators",
        ..THREADS
    },
    Program {
        name: "partitions",
        part: 3,
        sources: &["partitions.c"],
        build: &["cc -O2 -g partitions.c -o partitions -fopenmp"],
        command: "env OMP_NUM_THREADS=2 {kymo} ./partitions",
        ..THREADS
    },
    Program {
        name: "plume_blocks",
        part: 3,
        sources: &["plume.c"],
        build: &["mpicc.mpich -O2 -g plume.c -o plume -lm"],
        command: "{mpich} {kymo} ./plume blocks",
        fault: Some(Fault {
            repaired: "{mpich} ./plume",
            kinds: &["rank_straggler"],
            functions: &["oxidise"],
            rank: Some(1),
        }),
        ..MPI
    },
    Program {
        name: "debris",
        part: 3,
        sources: &["debris.cpp"],
        build: &["mpicxx.mpich -O2 -g debris.cpp -o debris"],
        command: "{mpich} {kymo} ./debris",
        fault: Some(Fault {
            repaired: "{mpich} ./debris repaired",
            kinds: &["late_sender"],
            functions: &["compute_tides", "receive_tides"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "tomography",
        part: 3,
        sources: &["tomography.f90"],
        build: &["mpif90.openmpi -O2 -g tomography.f90 -o tomography"],
        command: "{openmpi} {kymo} ./tomography",
        fault: Some(Fault {
            repaired: "{openmpi} ./tomography repaired",
            kinds: &["small_messages"],
            functions: &["sum_corrections"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "read_aligner",
        part: 3,
        sources: &["read_aligner.py"],
        command: "{mpich5} {kymo} {tools}/mpich5/bin/python read_aligner.py",
        fault: Some(Fault {
            repaired: "{mpich5} {tools}/mpich5/bin/python read_aligner.py repaired",
            kinds: &["rank_imbalance"],
            functions: &["align"],
            rank: None,
        }),
        ..MPI
    },
    Program {
        name: "plume",
        part: 3,
        sources: &["plume.c"],
        build: &["mpicc.openmpi -O2 -g plume.c -o plume -lm"],
        command: "{openmpi} {kymo} ./plume",
        ..MPI
    },
    Program {
        name: "invoices",
        part: 3,
        sources: &["invoices.py"],
        command: "{kymo} {python} invoices.py",
        fault: Some(Fault {
            repaired: "{python} invoices.py repaired",
            kinds: &["gc_pause"],
            functions: &["release_memory"],
            rank: None,
        }),
        ..PYTHON
    },
    Program {
        name: "telemetry",
        part: 3,
        sources: &["telemetry.py"],
        command: "{kymo} {python} telemetry.py",
        fault: Some(Fault {
            repaired: "{python} telemetry.py repaired",
            kinds: &["gil_contention"],
            functions: &["encode_packet", "checksum_packets"],
            rank: None,
        }),
        ..PYTHON
    },
    Program {
        name: "sensor_poller",
        part: 3,
        sources: &["sensor_poller.py"],
        command: "{kymo} {python} sensor_poller.py",
        ..PYTHON
    },
    Program {
        name: "lammps_order",
        part: 3,
        sources: &["crystal.lmp"],
        command: "{openmpi} {kymo} lmp -log none -in crystal.lmp -var order_interval 40",
        fault: Some(Fault {
            repaired: "{openmpi} lmp -log none -in crystal.lmp",
            kinds: &["slow_steps"],
            functions: &[
                "ComputeOrientOrderAtom::compute_peratom",
                "ComputeOrientOrderAtom::calc_boop",
                "FixAveTime::end_of_step",
            ],
            rank: None,
        }),
        ..LAMMPS
    },
    // Both ranks are pinned to the same CPU, and each polls while the other needs it.
    Program {
        name: "lammps_one_cpu",
        part: 3,
        sources: &["crystal.lmp"],
        command: "{openmpi} taskset -c 0 {kymo} lmp -log none -in crystal.lmp -var steps 30",
        fault: Some(Fault {
            repaired: "{openmpi} lmp -log none -in crystal.lmp -var steps 30",
            kinds: &["oversubscription"],
            functions: &[],
            rank: None,
        }),
        ..LAMMPS
    },
    Program {
        name: "lammps_crystal",
        part: 3,
        sources: &["crystal.lmp"],
        command: "{openmpi} {kymo} lmp -log none -in crystal.lmp -var steps 1200",
        ..LAMMPS
    },
    Program {
        name: "torch_resample",
        part: 3,
        sources: &["keyword_spotter.py"],
        command: "env OMP_NUM_THREADS=1 {kymo} {torch} keyword_spotter.py --resample",
        fault: Some(Fault {
            repaired: "env OMP_NUM_THREADS=1 {torch} keyword_spotter.py",
            kinds: &["input_pipeline"],
            functions: &["resample", "Clips.__iter__"],
            rank: None,
        }),
        ..TORCH
    },
    Program {
        name: "sqlite_scan",
        part: 3,
        sources: &["index_loans.sql", "library.sql", "overdue.sql"],
        build: &[
            "sqlite3 -init library.sql library.db .quit",
            "cp library.db indexed.db",
            "sqlite3 -init index_loans.sql indexed.db .quit",
        ],
        command: "{kymo} sqlite3 -init overdue.sql library.db .quit",
        fault: Some(Fault {
            repaired: "sqlite3 -init overdue.sql indexed.db .quit",
            kinds: &["hot_function"],
            functions: &["sqlite3VdbeExec", "sqlite3_step"],
            rank: None,
        }),
        ..TOOLS
    },
    // Debian's liblzma has no symbols for its inner functions, so none is expected.
    Program {
        name: "xz_large_blocks",
        part: 3,
        sources: &["access_log.py"],
        build: &["{python} access_log.py"],
        command: "{kymo} xz -kf -T2 --lzma2=preset=2,dict=64KiB --block-size=28MiB access.log",
        fault: Some(Fault {
            repaired: "xz -kf -T2 --lzma2=preset=2,dict=64KiB --block-size=1MiB access.log",
            kinds: &["thread_imbalance"],
            functions: &[],
            rank: None,
        }),
        ..TOOLS
    },
    Program {
        name: "xz_small_blocks",
        part: 3,
        sources: &["access_log.py"],
        build: &["{python} access_log.py"],
        command: "{kymo} xz -kf -3 -T2 --block-size=1MiB access.log",
        ..TOOLS
    },
];
