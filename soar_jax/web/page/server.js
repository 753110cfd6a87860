// Asks the server. A failure becomes an Error whose message is for the user.

export async function ask(route, body) {
  const posted = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(`/review/${route}`, body ? posted : {});
  } catch {
    throw new Error("The server does not answer. Start soar review again; what was saved is kept.");
  }
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  throw new Error(typeof content.detail === "string" ? content.detail : `The server said ${response.status}.`);
}
