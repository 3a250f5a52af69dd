using System.Text.Json;

namespace Waypost.Messaging.Wire;

/// <summary>An address as the node reads it, so that every spelling means what it does elsewhere.</summary>
internal sealed class Place
{
    public static readonly HttpMethod Patch = new("PATCH");

    public string Host { get; set; } = "";

    public string Queue { get; set; } = "";

    public string? Subqueue { get; set; }

    public bool IsSystem => Queue == "system$";

    /// <summary>The path of the queue in the node's API, if the queue is on that node.</summary>
    public string Resource => $"/v1/queues/{Uri.EscapeDataString(Queue)}";

    public static Task<Place> ReadAsync(NodeConnection node, string address, CancellationToken cancel) =>
        node.GetAsync<Place>($"/v1/address?address={Uri.EscapeDataString(address)}", cancel);

    public async Task<bool> IsHereAsync(NodeConnection node, CancellationToken cancel)
    {
        static string WithoutPort(string host) => new Uri($"net.msmq://{host}").Host;
        var name = WithoutPort(Host);
        if (name is "localhost" or "127.0.0.1" or "[::1]"
            || name == (await node.GetAsync<JsonElement>("/v1/whoami", cancel).ConfigureAwait(false)).GetProperty("machine").GetString())
        {
            return true;
        }

        var status = await node.GetAsync<JsonElement>("/v1/status", cancel).ConfigureAwait(false);
        return status.GetProperty("aliases").EnumerateArray().Any(alias => WithoutPort(alias.ToString()) == name);
    }
}
