namespace Waypost.Messaging.Wire;

/// <summary>An address as the node reads it, so that every spelling means what it does elsewhere.</summary>
internal sealed class Place
{
    public static readonly HttpMethod Patch = new("PATCH");

    public string Host { get; set; } = "";

    public string Queue { get; set; } = "";

    public string? Subqueue { get; set; }

    public bool IsHere { get; set; }

    public bool IsSystem => Queue == "system$";

    /// <summary>The path of the queue in the node's API, if the queue is on that node.</summary>
    public string Resource => $"/v1/queues/{Uri.EscapeDataString(Queue)}";

    public static Task<Place> ReadAsync(NodeConnection node, string address, CancellationToken cancel) =>
        node.GetAsync<Place>($"/v1/address?address={Uri.EscapeDataString(address)}", cancel);
}
