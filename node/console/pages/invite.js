// Inviting a machine into the network.

import { call } from "../api.js";
import { ask } from "../dialogs.js";
import { saveAs } from "../dom.js";
import { checkbox, input } from "../parts.js";

export const invite = () =>
  ask({
    title: "Invite a machine",
    content: [
      input("Name", { name: "name", required: true }, "The name that it will have in addresses."),
      input(
        "Where it will call this machine",
        { name: "via" },
        "HOST or HOST:PORT. If it is empty, this node's listen address or the host's name is used.",
      ),
      checkbox("It takes orders from this machine", "managed", false),
      checkbox("Its link is metered", "metered", false),
    ],
    verb: "Save the invitation",
    async work(fields) {
      const json = {
        name: fields("name"),
        via: fields("via") || null,
        managed: Boolean(fields("managed")),
        metered: Boolean(fields("metered")),
      };
      /** @type {{invitation: string}} */
      const { invitation } = await call("POST", "/v1/invitations", { json });
      const file = `${json.name}.invitation`;
      saveAs(file, new Blob([invitation]));
      return `Keep the file as secret as a password. On ${json.name}, run \`waypost serve --invite ${file}\`.`;
    },
  });
