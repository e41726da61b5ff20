/** Calls and streams of server-sent events, over `fetch`. */

import { KeyquayError, badReply, noReply, refusal } from "./error.js";
import type { Scope } from "./time.js";
import { MAX_REPLY_BYTES, type Outgoing, type Reply, type StreamEvent, parseJson } from "./wire.js";

/** A gateway sends something this often on a stream, even when nothing happens. */
const HEARTBEAT_MS = 15_000;

/** Node's names for failures before anything was sent. A browser does not say. */
const NOT_CONNECTED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

export class Http {
  readonly #url: string;
  readonly #headers: Record<string, string>;

  constructor(url: string, token: string | undefined) {
    this.#url = url;
    // There is no Content-Type, which would cost a browser a preflight for each key.
    this.#headers = token ? { Authorization: `Bearer ${token}` } : {};
  }

  async call(request: Outgoing, signal: AbortSignal): Promise<Reply> {
    return this.#reply(await this.#send(request, signal), signal);
  }

  /** Gives the stream's events. It ends only by throwing. */
  async *stream(request: Outgoing, scope: Scope, timeoutMs: number): AsyncGenerator<StreamEvent> {
    const response = await this.#send(request, scope.signal);
    if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
      throw refusal(this.#url, false, await this.#reply(response, scope.signal));
    }
    const decoder = new TextDecoder();
    let partial = "";
    for await (const chunk of this.#chunks(response, scope.signal)) {
      // The time that the reader takes is not the gateway's silence.
      scope.unlimit();
      const blocks = (partial + decoder.decode(chunk, { stream: true })).split(/\r?\n\r?\n/);
      partial = blocks.pop() ?? "";
      if (partial.length > MAX_REPLY_BYTES) throw badReply(this.#url, "an event is too long");
      for (const block of blocks) {
        const [event, data] = [field(block, "event"), parseJson(field(block, "data"))];
        if (event === "error") {
          const status = Number((Object(data) as Reply).status);
          const retryAfter = Number(field(block, "retry")) / 1000 || undefined;
          throw refusal(this.#url, false, { status, body: data, retryAfter });
        }
        if (event) yield { event, data };
      }
      scope.limit(HEARTBEAT_MS + timeoutMs, () => noReply(this.#url));
    }
    throw noReply(this.#url);
  }

  async #send({ method, path, body }: Outgoing, signal: AbortSignal): Promise<Response> {
    // Following a redirect would turn a put into a get, which then seems to succeed.
    const init = { method, body: body ?? null, headers: this.#headers, signal };
    return fetch(this.#url + path, { ...init, redirect: "manual" }).catch((cause: unknown) => {
      signal.throwIfAborted();
      const code = (cause as { cause?: { code?: string } }).cause?.code ?? "";
      if (!NOT_CONNECTED.includes(code)) throw noReply(this.#url, cause);
      throw new KeyquayError("unreachable", `cannot reach ${this.#url}`, { cause });
    });
  }

  async #reply(response: Response, signal: AbortSignal): Promise<Reply> {
    const decoder = new TextDecoder();
    let text = "";
    for await (const chunk of this.#chunks(response, signal)) {
      text += decoder.decode(chunk, { stream: true });
      if (text.length > MAX_REPLY_BYTES) throw badReply(this.#url, "its reply is too long");
    }
    return { status: response.status, body: parseJson(text), retryAfter: retryAfter(response) };
  }

  /** Safari cannot iterate over a body. */
  async *#chunks({ body }: Response, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const reader = body?.getReader();
    while (reader) {
      const { done, value } = await reader.read().catch((cause: unknown) => {
        signal.throwIfAborted();
        throw noReply(this.#url, cause);
      });
      if (done) return;
      yield value;
    }
  }
}

/** One field of an event. Its data is JSON, to which the breaks between lines mean nothing. */
function field(block: string, name: string): string {
  const lines = block.split("\n").filter((line) => line.startsWith(`${name}:`));
  return lines.map((line) => line.slice(name.length + 1).trim()).join("");
}

/** `Retry-After` is seconds from a gateway, but may be a date from a proxy. */
function retryAfter({ headers }: Response): number | undefined {
  const text = headers.get("Retry-After") ?? "";
  const now = Date.parse(headers.get("Date") ?? "") || Date.now();
  const seconds = /^\d+$/.test(text) ? Number(text) : (Date.parse(text) - now) / 1000;
  return seconds > 0 ? seconds : undefined;
}
