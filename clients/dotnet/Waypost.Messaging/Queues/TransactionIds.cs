using System.Security.Cryptography;
using System.Text;

namespace Waypost.Messaging;

/// <summary>
/// The ids of a transaction's messages. If one is asked for before the commit, all follow from a
/// random seed that the commit then gives to the node. Otherwise the node chooses them, which lets
/// it index the ids of many commits together.
/// </summary>
internal sealed class TransactionIds
{
    private readonly Lazy<string> _seed = new(() => Guid.NewGuid().ToString("N"));
    private TaskCompletionSource<List<string?>?>? _commit;

    public string Seed => _seed.Value;

    /// <summary>The id of the message at this index. During the commit, it waits for the node's answer.</summary>
    public string Of(int index)
    {
        lock (_seed)
        {
            if (_commit is null)
            {
                return Derive(index);
            }
        }

        return MessageQueue.Wait(_commit.Task)?[index] ?? Derive(index);
    }

    /// <summary>Runs the commit, which is given the seed if an id was taken from it.</summary>
    public async Task CommitAsync(Func<string?, Task<List<string?>>> commit)
    {
        string? seed;
        lock (_seed)
        {
            (_commit, seed) = (new(), _seed.IsValueCreated ? _seed.Value : null);
        }

        List<string?>? ids = null;
        try
        {
            ids = await commit(seed).ConfigureAwait(false);
        }
        finally
        {
            _commit.SetResult(ids);
        }
    }

    /// <summary>As the HTTP API defines it: 12 bytes of the seed's SHA-256, then the index in 4 bytes.</summary>
    private string Derive(int index)
    {
#pragma warning disable CA1850, CA1872 // .NET Framework has neither HashData nor ToHexString.
        using var sha256 = SHA256.Create();
        var start = BitConverter.ToString(sha256.ComputeHash(Encoding.UTF8.GetBytes(_seed.Value)), 0, 12).Replace("-", "");
#pragma warning restore CA1850, CA1872
        return Guid.ParseExact($"{start}{index:x8}", "N").ToString();
    }
}
