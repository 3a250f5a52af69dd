using System.Net;
using System.Net.Sockets;
using System.Text;

namespace Tests;

/// <summary>Passes HTTP on to a node, and lets a test delay requests and lose answers.</summary>
public sealed class NodeProxy : IDisposable
{
    private readonly TcpListener _listener = new(IPAddress.Loopback, 0);
    private readonly Node _node;

    public NodeProxy(Node node)
    {
        _node = node;
        _listener.Start();
        _ = ServeAsync();
    }

    public Uri Url => new($"http://{_listener.LocalEndpoint}");

    /// <summary>Is asked at each commit's answer whether to hang up instead.</summary>
    public Func<bool> LosesAnswer { get; set; } = () => false;

    /// <summary>Gets each piece of a request, which goes on when the task ends.</summary>
    public Func<string, Task> Delay { get; set; } = _ => Task.CompletedTask;

    public void Dispose() => _listener.Stop();

    private static async Task CopyAsync(Stream from, Stream to, Func<string, Task<bool>> passes)
    {
        var piece = new byte[64 << 10];
        while (await from.ReadAsync(piece, 0, piece.Length) is > 0 and var count && await passes(Encoding.UTF8.GetString(piece, 0, count)))
        {
            await to.WriteAsync(piece, 0, count);
        }
    }

    private async Task ServeAsync()
    {
        using var program = await _listener.AcceptTcpClientAsync();
        _ = ServeAsync();
        using var node = new TcpClient(_node.Url.Host, _node.Url.Port);
        _ = CopyAsync(program.GetStream(), node.GetStream(), async piece =>
        {
            await Delay(piece);
            return true;
        });
        await CopyAsync(node.GetStream(), program.GetStream(), piece => Task.FromResult(!(piece.Contains("\"ids\"") && LosesAnswer())));
    }
}
