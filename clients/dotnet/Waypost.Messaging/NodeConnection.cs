using System.Diagnostics;
using System.Net;
using System.Net.Http.Headers;
using System.Text.Json;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>The way to one node's HTTP API. Threads can share it, and a program needs only one.</summary>
public sealed class NodeConnection
{
    private static readonly TimeSpan RetryPause = TimeSpan.FromMilliseconds(100);

    // A proxy or a redirect would be shown the token.
    private static readonly HttpClient Http =
        new(new HttpClientHandler { UseProxy = false, AllowAutoRedirect = false, MaxConnectionsPerServer = 1024 })
        {
            Timeout = Timeout.InfiniteTimeSpan,
        };

    private static NodeConnection? _default;

    private readonly Func<NodeAccess> _find;
    private volatile NodeAccess? _access;
    private volatile bool _hasAnswered;

    /// <summary>For a node at a known address. Beyond loopback it must be https.</summary>
    public NodeConnection(Uri url, string token)
        : this(Always(NodeAccess.Checked(url, token)))
    {
    }

    private NodeConnection(Func<NodeAccess> find)
    {
        _find = find;
        Commits = new Commits(this);
        Leases = new Leases(this);
    }

    /// <summary>
    /// The node that a queue uses unless it is given another: that of <c>WAYPOST_URL</c> and
    /// <c>WAYPOST_TOKEN</c>, else that of <c>WAYPOST_DATA</c>, else this machine's.
    /// </summary>
    public static NodeConnection Default
    {
        get
        {
            DatabaseSettings.StartRelay();
            return LazyInitializer.EnsureInitialized(ref _default, () => new NodeConnection(NodeAccess.OfEnvironment))!;
        }

        set => _default = value;
    }

    /// <summary>How long a call waits for a node that has answered before and is now away.</summary>
    public TimeSpan Patience { get; set; } = TimeSpan.FromSeconds(30);

    internal Commits Commits { get; }

    internal Leases Leases { get; }

    /// <summary>For the node that keeps its data in this folder.</summary>
    public static NodeConnection OfFolder(string data) => new(() => NodeAccess.OfFolder(data));

    /// <summary>A part of a query, or nothing for a null.</summary>
    internal static string Query(string name, object? value) =>
        value is null ? "" : $"&{name}={Uri.EscapeDataString(FormattableString.Invariant($"{value}"))}";

    internal async Task<string> NameAsync() =>
        (await GetAsync<JsonElement>("/v1/whoami", default).ConfigureAwait(false)).GetProperty("machine").GetString()!;

    internal Task<T> GetAsync<T>(string path, CancellationToken cancel) => CallAsync<T>(HttpMethod.Get, path, null, cancel);

    internal Task<T> CallAsync<T>(HttpMethod method, string path, object? body, CancellationToken cancel) =>
        RepeatAsync(() => TryAsync<T>(method, path, body, cancel), cancel);

    /// <summary>Tries until the node answers, or patience ends.</summary>
    internal async Task<T> RepeatAsync<T>(Func<Task<T>> attempt, CancellationToken cancel)
    {
        Stopwatch? away = null;
        while (true)
        {
            try
            {
                return await attempt().ConfigureAwait(false);
            }
            catch (MessageQueueException error)
                when (error.MayPass && _hasAnswered && (away ??= Stopwatch.StartNew()).Elapsed < Patience)
            {
                await Task.Delay(RetryPause, cancel).ConfigureAwait(false);
            }
        }
    }

    internal async Task<T> TryAsync<T>(HttpMethod method, string path, object? body, CancellationToken cancel)
    {
        var access = _access ??= _find();
        using var request = new HttpRequestMessage(method, access.Url + path);
        request.Headers.Authorization = new AuthenticationHeaderValue("Bearer", access.Token);
        request.Headers.ExpectContinue = false;
        if (body is not null)
        {
            request.Content = new ByteArrayContent(JsonSerializer.SerializeToUtf8Bytes(body, WireJson.Options));
            request.Content.Headers.ContentType = new MediaTypeHeaderValue("application/json");
        }

        // A node that has lost its power or its network never closes the connection.
        using var deadline = CancellationTokenSource.CreateLinkedTokenSource(cancel);
        deadline.CancelAfter(Reading.LongestWait + TimeSpan.FromMinutes(2));
        try
        {
            using var response = await Http.SendAsync(request, HttpCompletionOption.ResponseHeadersRead, deadline.Token).ConfigureAwait(false);
            // Only the deadline ends an answer that has begun, since it may hold leases.
            using var reading = new CancellationTokenSource(TimeSpan.FromMinutes(2));
            using var abort = reading.Token.Register(response.Dispose);
            using var answer = await response.Content.ReadAsStreamAsync().ConfigureAwait(false);
            if (!response.IsSuccessStatusCode)
            {
                throw Refusal(access, response.StatusCode, await WireJson.ReadAsync<Problem>(answer).ConfigureAwait(false));
            }

            _hasAnswered = true;
            var isEmpty = response.StatusCode == HttpStatusCode.NoContent || response.Content.Headers.ContentLength == 0;
            return isEmpty ? default! : await WireJson.ReadAsync<T>(answer).ConfigureAwait(false);
        }
        catch (Exception cause)
            when (cause is HttpRequestException or IOException or JsonException or OperationCanceledException or ObjectDisposedException)
        {
            cancel.ThrowIfCancellationRequested();
            _access = null;
            throw MessageQueueException.Away($"no node answers at {access.Url}: {cause.GetBaseException().Message}", cause);
        }
    }

    private static Func<NodeAccess> Always(NodeAccess access) => () => access;

    private MessageQueueException Refusal(NodeAccess used, HttpStatusCode status, Problem problem)
    {
        // The token in the data folder is new at each start of the node.
        if (status == HttpStatusCode.Unauthorized)
        {
            _access = null;
            if (_find().Token != used.Token)
            {
                return MessageQueueException.Away("the node has restarted");
            }
        }

        return MessageQueueException.Of(problem);
    }
}
