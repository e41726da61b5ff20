/** Following a room: who is in it, and the events that its reader has yet to see. */

import { KeyquayError, hasCode } from "./error.js";
import { type Persistent, follow } from "./follow.js";
import type { Gateway } from "./gateway.js";
import type { Gateways } from "./gateways.js";
import { Queue } from "./queue.js";
import type { Heard, Members, RoomCodec } from "./room-codec.js";
import { Scope, after, unlessAborted } from "./time.js";
import type { Request } from "./wire.js";

/** Past this, the unread events give way to a `gap` and what has changed among the members. */
const MAX_UNREAD_BYTES = 8 << 20;
/** What even the smallest event counts as, so that at most 4,096 are unread. */
const EVENT_BYTES = 2048;
/** A member that a new connection's list lacks may have lost the same gateway, and only be slower. */
const DOUBT_MS = 6000;

/** States and data come from whoever knows the key, so check them before use. */
export type RoomEvent =
  | { type: "enter" | "state"; id: string; state: unknown }
  | { type: "leave"; id: string }
  | { type: "message"; from: string | null; data: unknown }
  | { type: "gap" };

export interface RoomOptions extends Persistent {
  /** Gives up on connecting. Once connected, only `close` or `leave` ends it. */
  signal?: AbortSignal | undefined;
}

/**
 * A room as it is now. It reconnects by itself, and then reports a `gap`.
 *
 * Its events start with an `enter` for each other member. Leaving a loop over them loses none, and
 * a later loop goes on from there.
 */
export class RoomView implements AsyncIterable<RoomEvent> {
  readonly #scope = new Scope();
  readonly #events = new Queue<RoomEvent>((event) => {
    if (event.type === "leave") this.#told.delete(event.id);
    else if ("id" in event) this.#told.set(event.id, event.state);
  });
  readonly #members: Members = new Map();
  /** The members as the events that have been read describe them. */
  readonly #told: Members = new Map();
  /** The members that are in doubt, and how to call off the end of each. */
  readonly #doubts = new Map<string, () => void>();
  /** @internal */
  protected ownId: string | null = null;
  /** @internal */
  protected gateway: Gateway | undefined;

  /** Each member's state, by its id. It is current whether or not the events are read. */
  readonly members: ReadonlyMap<string, unknown> = this.#members;
  /** Aborts when it has been closed, or has failed for good. */
  readonly signal: AbortSignal = this.#scope.signal;

  /** False while it is reconnecting, and once it has ended. */
  get connected(): boolean {
    return this.gateway !== undefined && !this.signal.aborted;
  }

  /** Stops following the room. A loop over the events then ends. */
  close(): void {
    this.#events.clear();
    this.#scope.close(new KeyquayError("closed", "the room has been left"));
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<RoomEvent, void> {
    for (;;) {
      const event = await this.#events.next().catch((error: unknown) => {
        if (!hasCode(error, "closed")) throw error;
      });
      if (!event) return;
      yield event;
    }
  }

  /**
   * Connects, and goes on following in the background.
   * @internal
   */
  async open(
    gateways: Gateways,
    codec: RoomCodec,
    request: () => Request | Promise<Request>,
    { signal, onError }: RoomOptions,
  ): Promise<this> {
    const updates = follow(gateways, {
      request,
      signal: this.signal,
      read: (event) => codec.read(event),
      onError: (error) => {
        this.gateway = undefined;
        onError?.(error);
      },
    });
    const ready = new Promise<void>((resolve, reject) => {
      const run = async (): Promise<void> => {
        let isFirst = true;
        for await (const update of updates) {
          if ("change" in update) {
            this.#hear(update.change);
            continue;
          }
          this.gateway = update.gateway;
          if (!isFirst) this.#hear({ type: "gap" });
          for (const heard of update.snapshot) this.#hear(heard);
          isFirst = false;
          resolve();
        }
      };
      run().catch((error: Error) => {
        this.#scope.close(error);
        this.#events.end(this.signal.reason);
        this.#doubts.forEach((cancel) => cancel());
        reject(error);
      });
    });
    await unlessAborted(ready, signal).catch((error: unknown) => {
      this.close();
      throw error;
    });
    return this;
  }

  /** @internal */
  protected setMember(id: string, state: unknown): void {
    this.#doubts.get(id)?.();
    this.#doubts.delete(id);
    const event = difference(id, this.#members.get(id), state);
    if (state === undefined) this.#members.delete(id);
    else this.#members.set(id, state);
    if (event && id !== this.ownId) this.#report(event);
  }

  #hear(heard: Heard): void {
    if (heard?.type === "ready") {
      this.ownId = heard.id;
      for (const id of idsIn(this.#members, heard.members)) {
        const update = (): void => this.setMember(id, heard.members.get(id));
        if (heard.members.has(id)) update();
        else if (!this.#doubts.has(id)) this.#doubts.set(id, after(DOUBT_MS, update));
      }
    } else if (heard?.type === "member") {
      this.setMember(heard.id, heard.state);
    } else if (heard) {
      this.#report(heard);
    }
  }

  #report(event: RoomEvent): void {
    if (this.signal.aborted) return;
    if (this.#events.bytes >= MAX_UNREAD_BYTES) {
      const others = idsIn(this.#told, this.#members).filter((id) => id !== this.ownId);
      const changes = others.map((id) => difference(id, this.#told.get(id), this.#members.get(id)));
      this.#events.clear();
      for (const change of [{ type: "gap" } as const, ...changes]) {
        if (change) this.#events.push(change, EVENT_BYTES);
      }
      // The changes include this one.
      if ("id" in event) return;
    }
    this.#events.push(event, Math.max(JSON.stringify(event).length, EVENT_BYTES));
  }
}

function idsIn(before: Members, now: Members): string[] {
  return [...new Set([...before.keys(), ...now.keys()])];
}

/** The event that takes a member from one state to another, where undefined is outside the room. */
function difference(id: string, before: unknown, state: unknown): RoomEvent | null {
  if (JSON.stringify(before) === JSON.stringify(state)) return null;
  if (state === undefined) return { type: "leave", id };
  return { type: before === undefined ? "enter" : "state", id, state };
}
