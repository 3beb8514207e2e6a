// The data that preport puts in the page. report/src/render/page writes it.
// Times are nanoseconds since the start of the recording. A period is an amount of an event, in the event's unit.
// Some columns are stored in a form that compresses better. They are described as load.js leaves them.

export type Report = ProfileReport | DiffReport;

interface ReportBase {
  title: string;
  events: Measure[];
  /** The view that the command line asked for. */
  opensWith: { event: string; myCode: boolean; isReversed: boolean; isByTotal: boolean };
}

/** The same samples with all their frames, and as `--my-code` shows them. One of the two may be missing. */
export interface Forms<Form> {
  allCode: Form | null;
  myCode: Form | null;
}

export interface Measure {
  name: string;
  unit: string;
  /** The option of preport that chooses it. Empty if there is no other event. */
  option: string;
  /** Whether its number of samples means anything. */
  isSampled: boolean;
  hasBlockedTime: boolean;
}

export interface Func {
  name: string;
  /** The name as a flame graph shows it, without template arguments and parameters. */
  label: string;
  binary: string;
  file: string;
  /** `remark`, `truncated` and `library-run` are not functions. In a diff, every function is `compared`. */
  kind: "mine" | "library" | "kernel" | "jit" | "remark" | "truncated" | "library-run" | "compared";
}

/** A prefix tree of stacks, as columns by node. Node 0 is the root, and a parent comes before its children. */
export interface TreeData {
  /** How many nodes before this one its parent is. */
  parentDistance: number[];
  /** An index into the functions. */
  func: number[];
}

export interface Heading {
  lines: string[];
  notes: { brief: string; text: string }[];
  /** The start of the command that prints the same numbers, a word or an option at a time. */
  command: string[];
}

export interface ProfileReport extends ReportBase {
  kind: "profile";
  forms: Forms<ProfileForm>;
  /** `null` if the samples have no times. */
  span: Span | null;
  threads: Thread[];
  /** Each is followed by its descendants. Empty unless one recorded process started another. */
  processes: Process[];
  series: Series[];
  markers: Markers;
  /** `null` unless the heap was recorded. */
  memory: Memory | null;
  sources: Source[];
}

/** The most bytes in each step. The steps are `interval` long, and the first begins at `start`. */
export interface Memory {
  start: number;
  interval: number;
  heap: number[];
  resident: number[];
}

/** The time that the page covers. Samples are added up in steps, which start at the multiples of `interval`. */
export interface Span {
  start: number;
  end: number;
  interval: number;
}

export interface Thread {
  name: string;
  tid: number;
  start: number;
  end: number;
}

export interface Process {
  name: string;
  /** Its title or command, if the page may have arguments. Otherwise its name. */
  label: string;
  pid: number;
  depth: number;
  start: number;
  end: number;
  exit: string;
  /** `null` unless it is on the critical chain. There, the part of its life in which no child of it was. */
  criticalTime: number | null;
  /** Indexes into the report's threads. */
  threads: number[];
}

/** One thread's samples of one event and sort of wait, added up by step and stack. As columns, in order of step. */
export interface Series {
  /** The indexes of the report's events that it counts for. Wall time counts CPU time and blocked time. */
  events: number[];
  thread: number;
  isBlocked: boolean;
  /** Why the thread was blocked, such as `lock`. */
  reason: string | null;
  /** These are the waits of a thread with nothing to do, which `--no-idle` leaves out. */
  isIdle: boolean;
  step: number[];
  stack: number[];
  samples: number[];
  period: number[];
}

/** `foldDistance` and `line` lack the zeros at their ends. */
export interface ProfileForm {
  functions: Func[];
  tree: TreeData;
  /** By node: if it follows a folded run of library frames, how many nodes before it the run's caller is. Else 0. */
  foldDistance: number[];
  /** By node: one more than an index into `lines`, or 0 if the page does not have the node's source. */
  line: number[];
  lines: { source: number; number: number }[];
  /** By stack: the node at which it ends in the flame graph. */
  drawn: number[];
  /** By stack: the node at which it ends in a table, which leaves out the inside of a wait and tells lines apart. */
  counted: number[];
  /** By stack: the node whose own cost it is. That is `counted`, or with my code the caller of a library. */
  charged: number[];
  /** By event. `unsampled` is the CPU time that no sample stands for. */
  byEvent: { heading: Heading; unsampled: { node: number; period: number }[] }[];
}

/** As columns, in order of start. */
export interface Markers {
  names: string[];
  name: number[];
  thread: number[];
  start: number[];
  duration: number[];
  /** How many of the shortest markers the page has no room for. */
  leftOut: number;
}

export interface Source {
  path: string;
  /** The file is newer than its binary, so its lines may have moved. */
  isStale: boolean;
  /** In order of number. */
  lines: { number: number; text: string }[];
}

export interface DiffReport extends ReportBase {
  kind: "diff";
  /** By event. */
  forms: Forms<Comparison[]>;
}

/** `low` and `high` bound the confidence interval of `new - old`. */
export interface Difference {
  old: number;
  new: number;
  low: number;
  high: number;
}

export interface Comparison {
  heading: Heading;
  oldTotal: number;
  functions: Func[];
  /** The sure changes first. */
  rows: (Difference & { func: number })[];
  unfolded: DiffGraph;
  /** With the runs of library frames folded, if there are any. */
  folded: DiffGraph | null;
}

/** As columns by node. A node's difference includes its callees. */
export interface DiffGraph extends Record<keyof Difference, number[]> {
  tree: TreeData;
  /** The larger of the old and the new cost, without callees. */
  own: number[];
}
