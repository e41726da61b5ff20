/** One gateway: whether a request goes by socket or by HTTP, and how long it may take. */

import { KeyquayError, badReply, invalid, noReply, refusal } from "./error.js";
import { Http } from "./http.js";
import { Socket } from "./socket.js";
import { Scope, type Stopwatch, stopwatch, unlessAborted } from "./time.js";
import { type Request, type StreamEvent, encode } from "./wire.js";

/** How long to make do with HTTP, where that works and a socket does not. */
const SOCKET_RETRY_MS = 60_000;

/** Makes sense of a reply. Whatever it throws is the gateway's fault. */
export type Reader<T> = (body: unknown) => T | Promise<T>;

export class Gateway {
  /** Without a slash at the end. */
  readonly url: string;
  readonly #token: string | undefined;
  readonly #http: Http;
  #socket: Socket | undefined;
  #sinceSocketFailed: Stopwatch | undefined;

  constructor(url: string | URL, token: string | undefined) {
    this.url = parseUrl(String(url).trim());
    this.#token = token;
    this.#http = new Http(this.url, token);
  }

  /** Whether calls that are made now reach the gateway in that order. */
  get keepsOrder(): boolean {
    return this.#socket?.state === "open";
  }

  /** A wait opens the socket, since a browser has only six connections. Other calls may join it. */
  async call<T>(request: Request, read: Reader<T>, timeoutMs: number): Promise<T> {
    const joined = this.keepsOrder ? this.#socket : undefined;
    const socket = request.waitLeftMs ? await this.#connect(request.signal) : joined;
    const outgoing = encode(request);
    const scope = new Scope(request.signal);
    scope.limit(timeoutMs + outgoing.waitMs, () => this.#late());
    try {
      const reply = await (socket ?? this.#http).call(outgoing, scope.signal);
      if (reply.status !== 200) throw refusal(this.url, outgoing.method !== "GET", reply);
      return await this.check(() => read(reply.body));
    } catch (error) {
      this.#excuseSocket(error);
      throw error;
    } finally {
      scope.close();
    }
  }

  /** Gives the events of a stream. It ends only by throwing. */
  async *stream(request: Request, timeoutMs: number): AsyncGenerator<StreamEvent, never> {
    const socket = await this.#connect(request.signal);
    const outgoing = encode(request);
    const scope = new Scope(request.signal);
    scope.limit(timeoutMs, () => this.#late());
    try {
      const events =
        socket?.stream(outgoing, scope.signal) ?? this.#http.stream(outgoing, scope, timeoutMs);
      for await (const event of events) {
        scope.unlimit();
        yield event;
        scope.signal.throwIfAborted();
      }
      throw noReply(this.url);
    } catch (error) {
      this.#excuseSocket(error);
      throw error;
    } finally {
      scope.close();
    }
  }

  /** Runs code that reads what this gateway sent. */
  async check<T>(read: () => T | Promise<T>): Promise<T> {
    try {
      return await read();
    } catch (error) {
      const isOwn = error instanceof KeyquayError && error.code !== "invalid_request";
      throw isOwn ? error : badReply(this.url, (error as Error).message);
    }
  }

  async #connect(signal: AbortSignal | undefined): Promise<Socket | undefined> {
    const failedMsAgo = this.#sinceSocketFailed?.() ?? Infinity;
    if (typeof WebSocket === "undefined" || failedMsAgo < SOCKET_RETRY_MS) return undefined;
    if (!this.#socket || this.#socket.state === "closed") {
      try {
        this.#socket = new Socket(this.url, this.#token);
      } catch {
        // The page may not open it. The reason quotes the token, so HTTP is left to give another.
        return undefined;
      }
    }
    const socket = this.#socket;
    if (await unlessAborted(socket.opened, signal)) return socket;
    this.#sinceSocketFailed = stopwatch();
    return undefined;
  }

  /** If HTTP fails too, then it was the gateway that was down, and a socket is worth another try. */
  #excuseSocket(error: unknown): void {
    if (error instanceof KeyquayError && error.transient) this.#sinceSocketFailed = undefined;
  }

  #late(): KeyquayError {
    this.#socket?.doubt();
    return noReply(this.url);
  }
}

function parseUrl(text: string): string {
  const hasScheme = text.includes("://");
  let url: URL | undefined;
  try {
    url = new URL(hasScheme ? text : `http://${text}`);
  } catch {
    // The reason would repeat the text, which may hold a secret.
  }
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw invalid("a gateway must be an http or https URL, such as http://127.0.0.1:5851");
  }
  if (url.username || url.password || url.search || url.hash) {
    throw invalid("a gateway's URL must have no user, query or fragment; give a token separately");
  }
  if (!hasScheme && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
    throw invalid(
      "a gateway's URL must start with https://, or http:// to send secrets unencrypted",
    );
  }
  return (url.origin + url.pathname).replace(/\/+$/, "");
}
