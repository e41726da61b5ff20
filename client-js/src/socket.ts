/** One WebSocket to a gateway, shared by many calls. It closes itself when none is left. */

import { badReply, noReply, refusal } from "./error.js";
import { Queue } from "./queue.js";
import { after } from "./time.js";
import { type Outgoing, type Reply, type StreamEvent, parseJson } from "./wire.js";

/** A script cannot see the gateway's pings, so after this much silence it asks for itself. */
const QUIET_MS = 20_000;
/** For connecting, and for the answer to that question. */
const PATIENCE_MS = 5000;
/** Long enough for a loop of waits to keep its socket, and short enough for a script to exit. */
const LINGER_MS = 500;
/** A WebSocket cannot be paused, so a stream that is not read is dropped, and later reopened. */
const MAX_UNREAD_BYTES = 32 << 20;

interface Frame {
  id?: number;
  event?: string;
  data?: unknown;
  status?: number;
  body?: unknown;
  retry_after?: number;
}

/** The frames of one call that have yet to be read. */
type Call = Queue<Frame>;

export class Socket {
  readonly #url: string;
  readonly #socket: WebSocket;
  readonly #calls = new Map<number, Call>();
  #lastId = 0;
  #cancelWatchdog: () => void;
  #cancelLinger: (() => void) | undefined;
  #settleOpened: (isOpen: boolean) => void = () => {};

  /** A socket is `doubted` from when it is asked for a sign of life until it gives one. */
  state: "connecting" | "open" | "doubted" | "closed" = "connecting";
  /** Whether it connected. */
  readonly opened = new Promise<boolean>((resolve) => (this.#settleOpened = resolve));

  constructor(url: string, token: string | undefined) {
    const query = token ? `?access_token=${encodeURIComponent(token)}` : "";
    this.#url = url;
    this.#socket = new WebSocket(`${url.replace(/^http/, "ws")}/v1/socket${query}`);
    this.#cancelWatchdog = after(PATIENCE_MS, () => this.#close());
    this.#socket.onopen = () => {
      this.#heard();
      this.#settleOpened(true);
      this.#closeIfIdle();
    };
    this.#socket.onmessage = ({ data }) => this.#receive(String(data));
    this.#socket.onerror = this.#socket.onclose = () => this.#close();
  }

  /** The request is on its way by the time this returns, so calls keep their order. */
  async call(request: Outgoing, signal: AbortSignal): Promise<Reply> {
    return reply(await this.#start(request, signal).next());
  }

  /** Gives the stream's events. It ends only by throwing. */
  async *stream(request: Outgoing, signal: AbortSignal): AsyncGenerator<StreamEvent> {
    const call = this.#start(request, signal);
    for (;;) {
      const frame = await call.next();
      signal.throwIfAborted();
      if (frame.status === 200) throw noReply(this.#url);
      if (!frame.event) throw refusal(this.#url, false, reply(frame));
      yield { event: frame.event, data: frame.data };
    }
  }

  /** Asks for a sign of life, and closes the socket if none comes. Any reply will do. */
  doubt(): void {
    if (this.state !== "open") return;
    this.state = "doubted";
    this.#send({ method: "GET", path: "/v1/whoami", body: undefined, waitMs: 0 });
    this.#cancelWatchdog();
    this.#cancelWatchdog = after(PATIENCE_MS, () => this.#close());
  }

  #start(request: Outgoing, signal: AbortSignal): Call {
    signal.throwIfAborted();
    if (this.state === "closed") throw noReply(this.#url);
    const id = this.#send(request);
    const call: Call = new Queue();
    this.#calls.set(id, call);
    this.#cancelLinger?.();
    signal.addEventListener("abort", () => this.#cancel(id, signal.reason));
    return call;
  }

  #send({ method, path, body = "{}" }: Outgoing): number {
    const id = ++this.#lastId;
    this.#socket.send(`${JSON.stringify({ id, method, path }).slice(0, -1)},"body":${body}}`);
    return id;
  }

  #receive(text: string): void {
    const frame = parseJson(text) as Frame | null | undefined;
    if (!frame) return this.#close(badReply(this.#url, "a frame is not JSON"));
    this.#heard();
    const id = frame.id ?? 0;
    const call = this.#calls.get(id);
    if (!call) return;
    call.push(frame, text.length);
    if (!frame.event) this.#forget(id);
    else if (call.bytes > MAX_UNREAD_BYTES) this.#cancel(id, noReply(this.#url));
  }

  #heard(): void {
    this.state = "open";
    this.#cancelWatchdog();
    this.#cancelWatchdog = after(QUIET_MS, () => this.doubt());
  }

  #cancel(id: number, reason: unknown): void {
    const call = this.#calls.get(id);
    if (!call) return;
    call.end(reason);
    this.#socket.send(JSON.stringify({ cancel: id }));
    this.#forget(id);
  }

  #forget(id: number): void {
    this.#calls.delete(id);
    this.#closeIfIdle();
  }

  #closeIfIdle(): void {
    if (this.#calls.size === 0) this.#cancelLinger = after(LINGER_MS, () => this.#close());
  }

  /** Does not wait for the closing handshake, which a dead connection never finishes. */
  #close(reason = noReply(this.#url)): void {
    if (this.state === "closed") return;
    this.state = "closed";
    this.#settleOpened(false);
    this.#cancelWatchdog();
    this.#cancelLinger?.();
    this.#socket.onopen = this.#socket.onmessage = null;
    this.#socket.close();
    for (const call of this.#calls.values()) call.end(reason);
    this.#calls.clear();
  }
}

function reply({ status, body, retry_after }: Frame): Reply {
  return { status: Number(status), body, retryAfter: Number(retry_after) || undefined };
}
