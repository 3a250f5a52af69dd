using System.Text;
using System.Text.RegularExpressions;
using Waypost.ServiceModel;

namespace LockMessages;

public sealed class LockService : ILockService
{
    private const string Log = "log.txt";

    /// <summary>A call comes again if the service dies between writing it and settling it.</summary>
    private readonly HashSet<string> _writtenIds = File.Exists(Log) ? [.. File.ReadLines(Log).Select(line => line.Split('\t')[^1])] : [];

    public void SendLockMessage(string msg, DateTime sendDate)
    {
        var id = OperationContext.Current!.Message.Id;
        lock (_writtenIds)
        {
            using var file = new FileStream(Log, FileMode.Append);
            if (!_writtenIds.Contains(id))
            {
                file.Write(Encoding.UTF8.GetBytes($"{OneLine(msg)}\treceived {DateTime.Now:O}\tsent {sendDate:O}\t{id}\n"));
                file.Flush();
                _writtenIds.Add(id);
            }

            file.Flush(flushToDisk: true);
        }
    }

    public void SendToOutputWindow(string msg, DateTime sendDate) => Console.WriteLine($"{OneLine(msg)}\tsent {sendDate:O}");

    private static string OneLine(string text) => Regex.Replace(text, @"\p{Cc}", " ");
}
